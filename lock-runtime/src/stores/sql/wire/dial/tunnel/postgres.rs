//! PostgreSQL's login through the tunnel.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::scram::{self, Scram};
use super::{Entrance, Stream, connect_tcp, handshake, read_body, send, spawn_relay, unexpected};
use crate::stores::sql::url::{Security, Server};
use crate::stores::sql::wire::dial::refusal::{NO_TLS, Unmet};
use crate::stores::sql::wire::dial::route::load;

const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

const AUTHENTICATION: u8 = b'R';
const ERROR: u8 = b'E';
const PASSWORD: u8 = b'p';

/// The steps of SASL, with which a message of the kind [`AUTHENTICATION`] starts.
const MECHANISMS: u32 = 10;
const CONTINUE: u32 = 11;
const FINAL: u32 = 12;

struct Message {
    kind: u8,
    body: Vec<u8>,
}

/// `open` makes sqlx connect to the socket in a folder. With a password `to_bind`, the tunnel logs
/// in by itself, as sqlx has no channel binding.
pub(crate) async fn connect<T, F: Future<Output = sqlx::Result<T>>>(
    server: &Server,
    security: &Security,
    to_bind: Option<&str>,
    open: impl FnOnce(&str) -> F,
) -> sqlx::Result<T> {
    let tls = load(security).await?;
    let mut remote = connect_tcp(server).await?;
    send(&mut remote, &[SSL_REQUEST]).await?;
    // Just one byte is read, so nothing that was sent before the handshake can pass as protected.
    match remote.read_u8().await? {
        b'S' => {}
        b'N' => return Err(sqlx::Error::Tls(NO_TLS.into())),
        _ => return Err(unexpected()),
    }
    let mut remote = handshake(remote, server, security, &tls).await?;

    let entrance = Entrance::open(&format!(".s.PGSQL.{}", server.address.port)).await?;
    let relay = async {
        let mut client = entrance.accept().await?;
        let startup = read_sized(&mut client).await?;
        send(&mut remote, &[&size_of_body(&startup), &startup]).await?;
        // With TLS 1.3, a refusal of the client's certificate comes in place of this message.
        let mut message = Message::read(&mut remote).await?;
        if let Some(password) = to_bind {
            message = log_in_bound(&mut remote, message, password).await?;
        }
        message.write(&mut client).await?;
        spawn_relay(client, remote);
        Ok(())
    };
    let ((), session) = tokio::try_join!(biased; relay, open(&entrance.folder.0))?;
    Ok(session)
}

/// Gives the first message for sqlx: an error, or one from a server that has proved itself.
async fn log_in_bound(
    server: &mut TlsStream<TcpStream>,
    offer: Message,
    password: &str,
) -> sqlx::Result<Message> {
    let mechanism = scram::MECHANISM.as_bytes();
    let mut offered = offer
        .step(MECHANISMS)
        .unwrap_or_default()
        .split(|it| *it == 0);
    if offer.kind == ERROR {
        return Ok(offer);
    } else if !offered.any(|name| name == mechanism) {
        return Err(Unmet::error(
            "the server does not offer what `channel_binding=require` asks for; have it check \
             this user with scram-sha-256, or use `sslmode=verify-full` in its place",
        ));
    }
    let certificate = server
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first);
    let scram = Scram::new(certificate.ok_or_else(unexpected)?)?;
    let first = scram.first_message();
    let size = (first.len() as u32).to_be_bytes();
    let challenge = ask(server, [mechanism, b"\0", &size, first.as_bytes()].concat()).await?;
    if challenge.kind == ERROR {
        return Ok(challenge);
    }
    let challenge = challenge.step(CONTINUE).ok_or_else(unexpected)?;
    let (proof, expected) = scram.answer(challenge, password).await?;
    let outcome = ask(server, proof.into_bytes()).await?;
    match outcome.step(FINAL) {
        Some(signature) if signature == expected.as_bytes() => Message::read(server).await,
        _ if outcome.kind == ERROR => Ok(outcome),
        _ => Err(Unmet::error(
            "the server has not proved that it knows the password; check the host",
        )),
    }
}

async fn ask(server: &mut impl Stream, body: Vec<u8>) -> sqlx::Result<Message> {
    let kind = PASSWORD;
    Message { kind, body }.write(server).await?;
    Message::read(server).await
}

impl Message {
    async fn read(stream: &mut impl Stream) -> sqlx::Result<Self> {
        let (kind, body) = (stream.read_u8().await?, read_sized(stream).await?);
        Ok(Self { kind, body })
    }

    async fn write(&self, stream: &mut impl Stream) -> sqlx::Result<()> {
        Ok(send(
            stream,
            &[&[self.kind], &size_of_body(&self.body), &self.body],
        )
        .await?)
    }

    /// The data, if this is that step of SASL.
    fn step(&self, step: u32) -> Option<&[u8]> {
        let data = self.body.strip_prefix(&step.to_be_bytes());
        data.filter(|_| self.kind == AUTHENTICATION)
    }
}

/// A size counts its own four bytes.
fn size_of_body(body: &[u8]) -> [u8; 4] {
    (body.len() as u32 + 4).to_be_bytes()
}

async fn read_sized(stream: &mut impl Stream) -> sqlx::Result<Vec<u8>> {
    let size = stream.read_u32().await?.checked_sub(4);
    read_body(stream, size.ok_or_else(unexpected)? as usize).await
}
