//! The steps of a login that are the same for both databases.

use std::io;
use std::time::Duration;

use rustls::ProtocolVersion;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_rustls::client::TlsStream;

use super::fault::{DriverError, Fault};
use crate::connect::login::{Login, LoginSource};
use crate::connect::socket::Socket;
use crate::connect::tls::{Tls, TlsSettings, explain_failure};
use crate::contract::StoreError;
use crate::stores::sql::url::{Security, Server};

pub(super) const NO_TLS: &str = "the server offers no TLS; turn it on there, or stop requiring it";

/// The error for something that the URL asks for and can't have. The message must include the fix.
pub(super) fn unmet(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, message)
}

/// The user and the password for one new connection.
pub(super) async fn fetch_login(source: &LoginSource) -> Result<Login, StoreError> {
    let login = source.fetch().await.map_err(StoreError::at_login)?;
    // Both protocols end a field of the login at a NUL, and would read the rest as the next field.
    let mut fields = login.user.iter().chain(&login.password);
    if fields.any(|text| text.contains('\0')) {
        let message = "the user and the password can't contain a NUL byte";
        return Err(StoreError::config(message).at_login());
    }
    Ok(login)
}

/// Reads the TLS files for one new connection.
pub(super) async fn load_tls(security: &Security) -> io::Result<Tls> {
    let mut loaded = security.tls.load().await;
    if loaded.is_err() && security.identity_is_optional {
        let without_files = TlsSettings {
            verify: security.tls.verify,
            name: security.tls.name.clone(),
            ..TlsSettings::default()
        };
        loaded = without_files.load().await;
    }
    loaded.map_err(|error| unmet(&error.to_string()))
}

/// Starts TLS on a socket whose server has agreed to it.
pub(super) async fn start_tls(
    socket: Socket,
    server: &Server,
    security: &Security,
    tls: &Tls,
) -> io::Result<TlsStream<Socket>> {
    let stream = tls.handshake(socket, &server.address.host).await?;
    let version = stream.get_ref().1.protocol_version();
    if security.needs_tls_1_3 && version != Some(ProtocolVersion::TLSv1_3) {
        let message = "the server does not offer TLS 1.3; turn it on there, or allow TLSv1.2";
        return Err(unmet(message));
    }
    Ok(stream)
}

/// Runs a driver's login on another thread, so that it can't hold up the one that renews. The login
/// ends if this future is dropped.
pub(super) async fn on_another_thread<T: Send + 'static>(
    login: impl Future<Output = T> + Send + 'static,
) -> io::Result<T> {
    let (mut sender, outcome) = oneshot::channel();
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || {
        crate::report::mute_this_thread();
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                outcome = login => drop(sender.send(outcome)),
            }
        });
    });
    let crashed = |_| io::Error::other("the driver failed during the login");
    outcome.await.map_err(crashed)
}

/// Waits for a login, for no longer than the URL's `connect_timeout`, and explains its failure.
pub(super) async fn await_login<T, E: DriverError + From<io::Error>>(
    server: &Server,
    security: &Security,
    limit: Option<Duration>,
    login: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    let error = match tokio::time::timeout(limit.unwrap_or(Duration::MAX), login).await {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(error)) => error,
        Err(_) => io::Error::from(io::ErrorKind::TimedOut).into(),
    };
    let io_error: Option<&io::Error> = error.source().and_then(|cause| cause.downcast_ref());
    let what = |advice: String| format!("can't connect to the database at {server}: {advice}");
    let advice = match io_error.filter(|error| error.kind() == io::ErrorKind::Unsupported) {
        Some(unmet) => Some(what(unmet.to_string())),
        None => explain_failure(server, &error).or_else(|| error.login_advice().map(what)),
    };
    let mut fault = match advice {
        // The driver's error is left out, because sqlx quotes a file that it can't parse.
        Some(advice) => {
            let advice = security.reword(&advice).replace(char::is_control, " ");
            StoreError::config(advice).into()
        }
        None => Fault::connecting(&server.to_string(), error),
    };
    fault.error = fault.error.at_login();
    Err(fault)
}
