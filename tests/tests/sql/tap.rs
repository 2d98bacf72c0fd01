//! Counting the statements that clients send, `BEGIN`, `SET` and `COMMIT` among them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lock_runtime::LockClient;
use lock_tests::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::database::{Database, connect};

pub struct Tap {
    /// Clients connect to this, so it counts their connections and bytes.
    pub proxy: Proxy,
    statements: Arc<AtomicUsize>,
}

impl Tap {
    pub async fn start(db: &Database, server: u16) -> Self {
        // On MySQL each statement has a tag. On PostgreSQL the first of a message has one.
        let signs: &[&str] = db.pick(&["/*lock "], &["/*lock ", ";"]);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap().port());
        let statements = Arc::new(AtomicUsize::new(0));
        let count = statements.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, signs, count.clone()));
            }
        });
        Self { proxy, statements }
    }

    pub async fn client(&self, db: &Database) -> LockClient {
        connect(&self.url(db)).await
    }

    pub fn url(&self, db: &Database) -> String {
        let plain_text = db.pick("ssl-mode=disabled", "sslmode=disable");
        format!("{}&{plain_text}", db.url_at(self.proxy.port()))
    }

    pub fn statements(&self) -> usize {
        self.statements.load(SeqCst)
    }
}

async fn carry(
    mut client: TcpStream,
    server: u16,
    signs: &[&str],
    count: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let forward = async {
        let mut bytes = vec![0; 1 << 16];
        while let length @ 1.. = requests.read(&mut bytes).await? {
            let text = String::from_utf8_lossy(&bytes[..length]);
            let found = signs.iter().map(|sign| text.matches(sign).count());
            count.fetch_add(found.sum(), SeqCst);
            to_server.write_all(&bytes[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => ended.map(drop),
    }
}
