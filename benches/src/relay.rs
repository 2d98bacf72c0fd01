//! A relay on loopback that adds the round trip of a data centre.
//!
//! It has threads of its own, since Tokio's timers, and so the tests' proxy, count whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// How long each reply is held. The timer's slack and the relay's own work bring that to about 0.4 ms,
/// which the scenario `distinct` measures.
const HOLD: Duration = Duration::from_micros(320);

/// Gives the URL of a Redis on this port, as reached through a relay that lasts as long as the process.
pub fn far_url(server: u16) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("redis://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming() {
            // A connection that fails is closed, and its client reports that.
            drop(client.and_then(|client| relay(client, server)));
        }
    });
    Ok(url)
}

fn relay(mut to_client: TcpStream, server: u16) -> io::Result<()> {
    let mut to_server = TcpStream::connect((Ipv4Addr::LOCALHOST, server))?;
    to_client.set_nodelay(true)?;
    to_server.set_nodelay(true)?;
    let (from_client, from_server) = (to_client.try_clone()?, to_server.try_clone()?);
    thread::spawn(move || {
        read_all(from_client, |bytes| to_server.write_all(bytes).is_ok());
        to_server.shutdown(Shutdown::Both)
    });
    // One thread reads and another waits, so that a reply is not held up by the one before it.
    let (hold, held) = mpsc::channel();
    thread::spawn(move || {
        read_all(from_server, |bytes| {
            hold.send((Instant::now() + HOLD, bytes.to_vec())).is_ok()
        });
    });
    thread::spawn(move || {
        for (due, bytes) in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to_client.write_all(&bytes)?;
        }
        to_client.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// Passes on what arrives, until the stream ends or `pass_on` gives `false`.
fn read_all(mut stream: TcpStream, mut pass_on: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && pass_on(&buffer[..length])
    {}
}
