//! A relay that looks into the bytes between a client and etcd, which the fault proxy does not.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// Runs on the test's own runtime.
pub struct Tap {
    port: u16,
    requests: Arc<Mutex<Vec<u8>>>,
    accepting: JoinHandle<()>,
}

impl Tap {
    pub async fn start(server: u16) -> Self {
        Self::editing(server, |_| {}).await
    }

    /// Replaces a text in the server's replies with another of the same length.
    pub async fn replacing(server: u16, text: &str, by: &str) -> Self {
        let (text, by) = (text.to_owned(), by.to_owned());
        let replace = move |reply: &mut [u8]| {
            let mut windows = reply.windows(text.len());
            if let Some(at) = windows.position(|window| window == text.as_bytes()) {
                reply[at..at + text.len()].copy_from_slice(by.as_bytes());
            }
        };
        Self::editing(server, replace).await
    }

    async fn editing(server: u16, edit: impl Fn(&mut [u8]) + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<u8>>>::default();
        let recorded = requests.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", server)).await.unwrap();
                let [(from_client, to_client), (from_server, to_server)] =
                    [client, server].map(|socket| {
                        socket.set_nodelay(true).unwrap();
                        socket.into_split()
                    });
                let recorded = recorded.clone();
                let record = move |request: &mut [u8]| recorded.lock().extend(&*request);
                tokio::spawn(relay(from_client, to_server, record));
                tokio::spawn(relay(from_server, to_client, edit.clone()));
            }
        });
        Self {
            port,
            requests,
            accepting,
        }
    }

    pub fn url(&self) -> String {
        super::url_of(self.port)
    }

    /// How often clients have sent this text.
    pub fn count(&self, text: &str) -> usize {
        let requests = self.requests.lock();
        let windows = requests.windows(text.len());
        windows.filter(|window| *window == text.as_bytes()).count()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    visit: impl Fn(&mut [u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer).await? {
        visit(&mut buffer[..length]);
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
