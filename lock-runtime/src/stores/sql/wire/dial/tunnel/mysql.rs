//! MySQL's login through the tunnel.
//!
//! sqlx thinks that the connection is not protected, while the server knows that it is. They
//! disagree only where the server asks for the password itself, so the tunnel answers that, or
//! refuses to. For the sake of that refusal it also carries connections that have no TLS.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::{Entrance, Stream, connect_tcp, handshake, read_body, send, spawn_relay, unexpected};
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::url::{Mode, Place};
use crate::stores::sql::wire::dial::refusal::{NO_CLEAR_TEXT, NO_TLS, Unmet};
use crate::stores::sql::wire::dial::route::{Route, load};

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
struct Guard<'a> {
    url: &'a MySqlUrl,
    /// The connection has TLS, or is a socket.
    is_private: bool,
}

struct Packet {
    /// Each side answers a packet with the next number.
    number: u8,
    body: Vec<u8>,
}

/// With [`Route::Plain`] it uses no TLS. Otherwise it does, unless that is optional and not offered.
pub(in crate::stores::sql::wire::dial) async fn connect(
    url: &MySqlUrl,
    route: Route,
    options: MySqlConnectOptions,
    password: &str,
) -> sqlx::Result<MySqlConnection> {
    let (server, security) = (&url.server, &url.security);
    let is_optional = security.mode < Mode::Require;
    let tls = match route == Route::Plain || (is_optional && server.place.is_socket()) {
        true => None,
        false => Some(load(security).await?),
    };
    let mut remote: Box<dyn Stream> = match &server.place {
        Place::Socket(path) => Box::new(UnixStream::connect(path).await?),
        _ => Box::new(connect_tcp(server).await?),
    };
    let entrance = Entrance::open("mysql").await?;
    let options = options.socket(&entrance.path);
    let relay = async {
        let mut client = entrance.accept().await?;
        let mut greeting = Packet::read(&mut remote).await?;
        if greeting.body.first() == Some(&ERROR) {
            return greeting.write(&mut client).await;
        }
        let tls = tls.filter(|_| offers_tls(&greeting.body));
        if tls.is_none() && !is_optional {
            return Err(sqlx::Error::Tls(NO_TLS.into()));
        }
        let is_private = tls.is_some() || server.place.is_socket();
        let guard = Guard { url, is_private };
        guard.check_greeting(&mut greeting.body)?;
        greeting.write(&mut client).await?;
        let mut login = Packet::read(&mut client).await?;
        if let Some(tls) = &tls {
            let request = login.body.get_mut(..SSL_REQUEST).ok_or_else(unexpected)?;
            request[1] |= SSL;
            greeting.answer(request.to_vec()).write(&mut remote).await?;
            remote = Box::new(handshake(remote, server, security, tls).await?);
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

/// The capabilities follow the version's text, the connection's id, 8 bytes of nonce and a NUL.
fn offers_tls(greeting: &[u8]) -> bool {
    let end_of_version = greeting.iter().position(|byte| *byte == 0);
    let flags = end_of_version.and_then(|end| greeting.get(end + 15));
    flags.is_some_and(|flags| flags & SSL != 0)
}

/// Runs until the server has accepted or refused the login, and sqlx has been told.
async fn authenticate(
    client: &mut UnixStream,
    server: &mut impl Stream,
    guard: &Guard<'_>,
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

impl Guard<'_> {
    /// A greeting names the plugin with which sqlx makes its first packet.
    fn check_greeting(&self, greeting: &mut Vec<u8>) -> sqlx::Result<()> {
        let mut names = greeting.windows(CLEAR_PLUGIN.len());
        if names.any(|name| name == CLEAR_PLUGIN) {
            return self.check_clear_text();
        }
        // sqlx would ask for the key before it has said who it is. Now the server has to switch.
        if let Some(start) = greeting.strip_suffix(SHA256_PLUGIN) {
            *greeting = [start, NATIVE_PLUGIN].concat();
        }
        Ok(())
    }

    fn check_clear_text(&self) -> sqlx::Result<()> {
        match (self.is_private, self.url.allows_clear_text) {
            (true, true) => Ok(()),
            (false, true) => Err(Unmet::error(NO_CLEAR_TEXT)),
            (_, false) => Err(Unmet::error(
                "the server asks for the password in clear text, and `enable-cleartext-plugin` is \
                 off; turn it on and use TLS, or give this user another plugin",
            )),
        }
    }

    /// For the SHA-256 plugins: whether the password goes as it is. If not, sqlx encrypts it with a
    /// key that it asks the server for.
    fn needs_no_key(&self) -> sqlx::Result<bool> {
        if self.is_private || self.url.trusts_public_key {
            return Ok(self.is_private);
        }
        Err(Unmet::error(
            "without TLS this login needs the server's public key, and `get-server-public-key` is \
             off; add `tls=true`",
        ))
    }
}

impl Packet {
    async fn read(stream: &mut impl Stream) -> sqlx::Result<Self> {
        let [a, b, c, number] = stream.read_u32_le().await?.to_le_bytes();
        let body = read_body(stream, u32::from_le_bytes([a, b, c, 0]) as usize).await?;
        Ok(Self { number, body })
    }

    async fn write(&self, stream: &mut impl Stream) -> sqlx::Result<()> {
        let [a, b, c, ..] = self.body.len().to_le_bytes();
        Ok(send(stream, &[&[a, b, c, self.number], &self.body]).await?)
    }

    fn answer(&self, body: Vec<u8>) -> Self {
        let number = self.number.wrapping_add(1);
        Self { number, body }
    }
}
