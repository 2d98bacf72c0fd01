//! The database that a URL names, and a connection to it, whichever kind it is.

use super::fault::Fault;
use super::login::fetch_login;
#[cfg(feature = "mysql")]
use super::mysql::{self, MySqlConnection};
#[cfg(feature = "postgres")]
use super::postgres::{PostgresConnection, PostgresDialer, PostgresStream};
use super::script::{Reply, Script};
use super::vanished::VanishedTables;
use crate::connect::login::LoginSource;
use crate::connect::url::{Risk, StoreUrl};
use crate::contract::StoreError;
use crate::stores::Kind;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::schema_name::SchemaName;
#[cfg(feature = "mysql")]
use crate::stores::sql::url::mysql::MySqlUrl;

/// It holds the password, so it has no `Debug`.
pub(crate) struct Endpoint {
    pub dialect: Dialect,
    /// The servers, as messages name them.
    pub address: String,
    /// The value of `?schema=`.
    pub schema: Option<SchemaName>,
    /// The URL is PostgreSQL's, and has `?accept=replica`.
    pub accepts_subscriber: bool,
    pub vanished: VanishedTables,
    login: LoginSource,
    dialer: Dialer,
}

enum Dialer {
    #[cfg(feature = "mysql")]
    MySql(Box<MySqlUrl>),
    #[cfg(feature = "postgres")]
    Postgres(Box<PostgresDialer>),
}

/// Dropping it closes the socket at once, and the server rolls back what was open.
pub(super) enum Connection {
    #[cfg(feature = "mysql")]
    MySql(MySqlConnection),
    #[cfg(feature = "postgres")]
    Postgres(PostgresConnection),
}

impl Endpoint {
    /// Reads the URL, and reaches no server.
    pub(crate) fn new(kind: Kind, url: &StoreUrl, login: LoginSource) -> Result<Self, StoreError> {
        let (dialect, address, dialer) = match kind {
            #[cfg(feature = "mysql")]
            Kind::MySql | Kind::MySqlRow => {
                let url = Box::new(MySqlUrl::new(url)?);
                (Dialect::MySql, url.server.to_string(), Dialer::MySql(url))
            }
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                let dialer = Box::new(PostgresDialer::new(url)?);
                let address = dialer.address();
                (Dialect::Postgres, address, Dialer::Postgres(dialer))
            }
            _ => return Err(StoreError::feature_off(kind.name(), kind.feature())),
        };
        Ok(Self {
            dialect,
            address,
            schema: SchemaName::in_url(url)?,
            accepts_subscriber: kind == Kind::Postgres && url.accepts([Risk::Replica])?[0],
            vanished: VanishedTables::default(),
            login,
            dialer,
        })
    }

    /// What `diagnose` says about the URL.
    pub(crate) fn findings(&self) -> Vec<String> {
        match &self.dialer {
            #[cfg(feature = "mysql")]
            Dialer::MySql(url) => url.security.finding().into_iter().collect(),
            #[cfg(feature = "postgres")]
            Dialer::Postgres(dialer) => dialer.findings(),
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Fault> {
        let login = fetch_login(&self.login).await?;
        Ok(match &self.dialer {
            #[cfg(feature = "mysql")]
            Dialer::MySql(url) => Connection::MySql(mysql::connect(url, &login).await?),
            #[cfg(feature = "postgres")]
            Dialer::Postgres(dialer) => {
                Connection::Postgres(dialer.connect(&login, self.schema.as_ref()).await?)
            }
        })
    }

    /// A connection outside the pool, on which to listen for PostgreSQL's notifications.
    #[cfg(feature = "postgres")]
    pub(crate) async fn connect_to_listen(&self) -> Option<PostgresStream> {
        let login = fetch_login(&self.login).await.ok()?;
        match &self.dialer {
            #[cfg(feature = "mysql")]
            Dialer::MySql(_) => None,
            Dialer::Postgres(dialer) => dialer.dial(&login).await.ok(),
        }
    }

    /// Makes such a connection one that can run scripts.
    #[cfg(feature = "postgres")]
    pub(super) fn adopt(&self, stream: PostgresStream) -> Option<Connection> {
        match &self.dialer {
            #[cfg(feature = "mysql")]
            Dialer::MySql(_) => None,
            Dialer::Postgres(dialer) => Some(Connection::Postgres(
                dialer.adopt(stream, self.schema.as_ref()),
            )),
        }
    }
}

impl Connection {
    /// For a connection that gets notifications, whether the listener still reads them.
    pub(super) fn is_listened_to(&self) -> Option<bool> {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(_) => None,
            #[cfg(feature = "postgres")]
            Self::Postgres(connection) => connection.stream.is_listened_to(),
        }
    }

    /// The connection is of no more use if this future is dropped, or if the fault
    /// [ends it](super::FaultKind::ends_connection).
    pub(super) async fn run(&mut self, script: &Script) -> Result<Reply, Fault> {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(connection) => connection.run(script).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(connection) => connection.run(script).await,
        }
    }
}
