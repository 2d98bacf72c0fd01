//! Standing between sqlx and the server, to protect a login in ways that sqlx can't.
//!
//! sqlx takes no verifier and no open stream. It always trusts the system's roots, so with
//! `VERIFY_CA` any public certificate would pass, and it refuses certificates that `mysql` accepts.
//! So sqlx connects in plain text to an [`Entrance`], and we make the real connection.
//!
//! sqlx then thinks that the connection is not protected, while the server knows that it is. That
//! matters only where the server asks for the password itself, so the tunnel answers that, or
//! refuses to. For the sake of that refusal it also carries connections that have no TLS.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};
use tokio::net::UnixStream;

use super::entrance::Entrance;
use super::error::NO_CLEAR_TEXT;
use super::route::Route;
use crate::connect::socket::{Duplex, Socket};
use crate::stores::sql::url::SslMode;
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::wire::login::{NO_TLS, load_tls, start_tls, unmet};

/// The longest packet that a login may have. A token takes a few thousand bytes.
const MAX_PACKET: usize = 1 << 20;

/// `CLIENT_SSL`, in the second byte of the capabilities.
const SSL: u8 = 0x08;
/// A request for TLS is this many bytes from the start of the client's first packet.
const SSL_REQUEST: usize = 32;

const OK: u8 = 0x00;
const MORE: u8 = 0x01;
const SWITCH: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// What `caching_sha2_password` says after [`MORE`].
const CACHED: u8 = 3;
const NOT_CACHED: u8 = 4;

const CLEAR_PLUGIN: &[u8] = b"mysql_clear_password\0";
const NATIVE_PLUGIN: &[u8] = b"mysql_native_password\0";
const SHA256_PLUGIN: &[u8] = b"sha256_password\0";

/// Decides in which forms the password may go over one connection.
struct PasswordGuard<'a> {
    url: &'a MySqlUrl,
    /// The connection has TLS, or is a socket.
    is_private: bool,
}

struct Packet {
    /// Each side answers a packet with the next number.
    number: u8,
    body: Vec<u8>,
}

pub(super) async fn connect(
    url: &MySqlUrl,
    route: Route,
    options: MySqlConnectOptions,
    password: &str,
) -> sqlx::Result<MySqlConnection> {
    let (server, security) = (&url.server, &url.security);
    let tls = match route {
        Route::TunnelTls => Some(load_tls(security).await?),
        _ => None,
    };
    let mut remote = server.target.open().await?;
    let entrance = Entrance::open().await?;
    let options = options.socket(&entrance.path);
    let relay = async {
        let mut client = entrance.accept().await?;
        let mut greeting = Packet::read(&mut remote).await?;
        if greeting.body.first() == Some(&ERROR) {
            return greeting.write(&mut client).await;
        }
        let tls = tls.filter(|_| offers_tls(&greeting.body));
        if tls.is_none() && security.mode >= SslMode::Require {
            return Err(unmet(NO_TLS).into());
        }
        let is_private = tls.is_some() || server.is_socket();
        let guard = PasswordGuard { url, is_private };
        guard.check_greeting(&mut greeting.body)?;
        greeting.write(&mut client).await?;
        let mut login = Packet::read(&mut client).await?;
        if let Some(tls) = &tls {
            let request = login.body.get_mut(..SSL_REQUEST).ok_or_else(unexpected)?;
            request[1] |= SSL;
            greeting.answer(request.to_vec()).write(&mut remote).await?;
            remote = Box::new(start_tls(remote, server, security, tls).await?);
            login.number = login.number.wrapping_add(1);
        }
        login.write(&mut remote).await?;
        authenticate(&mut client, &mut remote, &guard, password).await?;
        spawn_relay(client, remote);
        Ok(())
    };
    let ((), connection) = tokio::try_join!(biased; relay, options.connect())?;
    Ok(connection)
}

/// Carries bytes both ways until either side closes, and then closes the other.
fn spawn_relay(mut client: UnixStream, server: Socket) {
    tokio::spawn(async move {
        let (mut requests, mut to_client) = client.split();
        let (mut replies, mut to_server) = split(server);
        tokio::select! {
            _ = copy(&mut requests, &mut to_server) => {}
            _ = copy(&mut replies, &mut to_client) => {}
        }
    });
}

fn unexpected() -> sqlx::Error {
    sqlx::Error::Protocol("an unexpected message in the login".to_owned())
}

/// The capabilities follow the version's text, the connection's id, 8 bytes of nonce and a NUL.
fn offers_tls(greeting: &[u8]) -> bool {
    let end_of_version = greeting.iter().position(|byte| *byte == 0);
    let flags = end_of_version.and_then(|end| greeting.get(end + 15));
    flags.is_some_and(|flags| flags & SSL != 0)
}

/// Runs until the server has accepted or refused the login, and sqlx has been told.
async fn authenticate(
    client: &mut UnixStream,
    server: &mut impl Duplex,
    guard: &PasswordGuard<'_>,
    password: &str,
) -> sqlx::Result<()> {
    let password = [password.as_bytes(), b"\0"].concat();
    loop {
        let packet = Packet::read(server).await?;
        let sends_password = match &*packet.body {
            [] => return Err(unexpected()),
            [OK | ERROR, ..] => return packet.write(client).await,
            [MORE, CACHED] => continue,
            [MORE, NOT_CACHED] => guard.needs_no_key()?,
            [SWITCH, plugin @ ..] if plugin.starts_with(SHA256_PLUGIN) => guard.needs_no_key()?,
            [SWITCH, plugin @ ..] if plugin.starts_with(CLEAR_PLUGIN) => {
                guard.check_clear_text()?;
                true
            }
            _ => false,
        };
        let answer = if sends_password {
            packet.answer(password.clone())
        } else {
            packet.write(client).await?;
            Packet::read(client).await?
        };
        answer.write(server).await?;
    }
}

impl PasswordGuard<'_> {
    /// A greeting names the plugin with which sqlx makes its first packet.
    fn check_greeting(&self, greeting: &mut Vec<u8>) -> sqlx::Result<()> {
        let mut names = greeting.windows(CLEAR_PLUGIN.len());
        if names.any(|name| name == CLEAR_PLUGIN) {
            return self.check_clear_text();
        }
        // With this plugin, sqlx would ask for the public key in its first packet, before we could
        // object. With another name in the greeting, the server has to ask for a switch first.
        if let Some(start) = greeting.strip_suffix(SHA256_PLUGIN) {
            *greeting = [start, NATIVE_PLUGIN].concat();
        }
        Ok(())
    }

    fn check_clear_text(&self) -> sqlx::Result<()> {
        let message = match (self.is_private, self.url.allows_clear_text) {
            (true, true) => return Ok(()),
            (false, true) => NO_CLEAR_TEXT,
            (_, false) => {
                "the server asks for the password in clear text, and `enable-cleartext-plugin` is \
                 off; turn it on and use TLS, or give this user another plugin"
            }
        };
        Err(unmet(message).into())
    }

    /// For the SHA-256 plugins: whether the password goes as it is. If not, sqlx encrypts it with a
    /// key that it asks the server for.
    fn needs_no_key(&self) -> sqlx::Result<bool> {
        if self.is_private || self.url.trusts_public_key {
            return Ok(self.is_private);
        }
        let message = "without TLS this login needs the server's public key, and \
                       `get-server-public-key` is off; add `tls=true`";
        Err(unmet(message).into())
    }
}

impl Packet {
    async fn read(stream: &mut impl Duplex) -> sqlx::Result<Self> {
        let [a, b, c, number] = stream.read_u32_le().await?.to_le_bytes();
        let length = u32::from_le_bytes([a, b, c, 0]) as usize;
        if length > MAX_PACKET {
            return Err(unexpected());
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await?;
        Ok(Self { number, body })
    }

    async fn write(&self, stream: &mut impl Duplex) -> sqlx::Result<()> {
        let [a, b, c, ..] = self.body.len().to_le_bytes();
        let packet = [&[a, b, c, self.number], &*self.body].concat();
        stream.write_all(&packet).await?;
        Ok(stream.flush().await?)
    }

    fn answer(&self, body: Vec<u8>) -> Self {
        let number = self.number.wrapping_add(1);
        Self { number, body }
    }
}
