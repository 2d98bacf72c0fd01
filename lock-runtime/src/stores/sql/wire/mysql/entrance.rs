//! The tunnel's end towards sqlx: a Unix socket that only this process may use, and only once.

use std::io;

use tokio::net::{UnixListener, UnixStream};
use uuid::Uuid;

/// On Linux the socket has a name in the abstract namespace, which needs no file system. Elsewhere
/// it is in a temporary folder that only this user may enter.
const IS_ABSTRACT: bool = cfg!(target_os = "linux");

pub(super) struct Entrance {
    listener: UnixListener,
    pub path: String,
    _folder: Option<PrivateFolder>,
}

struct PrivateFolder(std::path::PathBuf);

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Entrance {
    pub(super) async fn open() -> io::Result<Self> {
        let name = format!("lock-{:x}", Uuid::new_v4().as_u64_pair().1);
        let (path, _folder) = if IS_ABSTRACT {
            (format!("\0{name}/mysql"), None)
        } else {
            let folder = std::env::temp_dir().join(name);
            let mut builder = tokio::fs::DirBuilder::new();
            builder.mode(0o700).create(&folder).await?;
            let path = format!("{}/mysql", folder.display());
            (path, Some(PrivateFolder(folder)))
        };
        Ok(Self {
            listener: UnixListener::bind(&path)?,
            path,
            _folder,
        })
    }

    /// Any process can connect to an abstract socket, and could then log in with our client
    /// certificate. So all others are turned away.
    pub(super) async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (client, _) = self.listener.accept().await?;
            let process = client.peer_cred()?.pid().map(i32::cast_unsigned);
            if !IS_ABSTRACT || process == Some(std::process::id()) {
                return Ok(client);
            }
        }
    }
}
