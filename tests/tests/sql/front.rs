//! Something in front of PostgreSQL, such as a proxy, that spoils a login.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lock_tests::{Form, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::database::{Database, assert_unavailable, connect, cycle};

/// The message by which a client asks for TLS.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// Listens on a port. `spoil` sees the first eight bytes of each connection. If it gives a reply,
/// the front sends that and hangs up. Otherwise the connection goes through to the server.
async fn front(
    server: u16,
    spoil: impl Fn([u8; 8]) -> Option<&'static [u8]> + Send + Sync + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, spoil) = (listener.local_addr().unwrap().port(), Arc::new(spoil));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let spoil = spoil.clone();
            tokio::spawn(async move {
                let mut first = [0; 8];
                client.read_exact(&mut first).await?;
                if let Some(reply) = spoil(first) {
                    client.write_all(reply).await?;
                    client.shutdown().await?;
                    return client.read_to_end(&mut Vec::new()).await.map(drop);
                }
                let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
                server.write_all(&first).await?;
                copy_bidirectional(&mut client, &mut server).await?;
                io::Result::Ok(())
            });
        }
    });
    port
}

#[tokio::test]
async fn a_handshake_that_is_cut_short_leads_to_plain_text_only_where_tls_is_optional() {
    let db = Database::create(Form::Postgres);
    let offer_tls_and_hang_up = |first| (first == TLS_REQUEST).then_some(&b"S"[..]);
    let url = db.url_at(front(db.port(), offer_tls_and_hang_up).await);
    cycle(&connect(&url).await, "k").await;

    let required = format!("{url}&sslmode=require&timeout=2s");
    assert_unavailable(lock_runtime::LockClient::connect(required).await, "");
}

/// The last reply that is spoilt has a length below 4, which no message can have.
#[tokio::test]
async fn a_client_connects_again_after_a_malformed_reply_to_a_login() {
    let db = Database::create(Form::Postgres);
    let to_spoil = Arc::new(AtomicUsize::new(0));
    let left = to_spoil.clone();
    let spoil = move |_| match left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
        Err(_) => None,
        // After a failed login, the client tries only one connection at a time.
        Ok(2..) => Some(&b""[..]),
        Ok(_) => Some(&b"R\0\0\0\0"[..]),
    };
    let proxy = Proxy::start(front(db.port(), spoil).await);
    let client = connect(&format!("{}&sslmode=disable", db.url_at(proxy.port()))).await;

    to_spoil.store(4, SeqCst);
    proxy.reset();
    cycle(&client, "k").await;
    assert_eq!(to_spoil.load(SeqCst), 0);
}
