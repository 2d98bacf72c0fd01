//! Where the database is, and how to log in.

use std::sync::Arc;

use super::connection::{Connection, Session};
#[cfg(feature = "mysql")]
use super::dial::MySqlDialer;
#[cfg(feature = "postgres")]
use super::dial::PostgresDialer;
use super::fault::Fault;
#[cfg(feature = "postgres")]
use super::postgres::PostgresServer;
use super::script::Script;
use super::vanished::VanishedTables;
use crate::connect::login::LoginSource;
use crate::connect::url::{Risk, StoreUrl, UrlError};
use crate::contract::StoreError;
use crate::stores::Kind;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::schema_name::SchemaName;

/// It holds the password, so it has no `Debug`.
pub(crate) struct Endpoint {
    /// The servers, as messages name them.
    pub address: String,
    /// The value of `?schema=`.
    pub schema: Option<SchemaName>,
    pub accepted: Accepted,
    pub vanished: VanishedTables,
    options: Options,
}

/// The risks that `?accept=` lists.
#[derive(Clone, Copy)]
pub(crate) struct Accepted {
    pub replica: bool,
    pub async_fallback: bool,
}

impl Accepted {
    fn in_url(kind: Kind, url: &StoreUrl) -> Result<Self, UrlError> {
        let [replica, async_fallback] = match kind {
            // It never stops waiting for its synchronous standbys.
            Kind::Postgres => [url.accepts([Risk::Replica])?[0], false],
            _ => url.accepts([Risk::Replica, Risk::AsyncFallback])?,
        };
        Ok(Self {
            replica,
            async_fallback,
        })
    }
}

enum Options {
    #[cfg(feature = "mysql")]
    MySql(Box<MySqlDialer>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<PostgresServer>),
}

impl Endpoint {
    /// Reads the URL, and reaches no server.
    pub(crate) fn new(kind: Kind, url: &StoreUrl, login: LoginSource) -> Result<Self, StoreError> {
        let (address, options) = match kind {
            #[cfg(feature = "mysql")]
            Kind::MySql | Kind::MySqlRow => {
                let dialer = MySqlDialer::new(url, login)?;
                (dialer.address(), Options::MySql(Box::new(dialer)))
            }
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                let dialer = PostgresDialer::new(url, login)?;
                let address = dialer.address();
                let server = Arc::new(PostgresServer::new(dialer));
                (address, Options::Postgres(server))
            }
            _ => return Err(StoreError::feature_off(kind.name(), kind.feature())),
        };
        let schema = SchemaName::in_url(url)?;
        Ok(Self {
            address,
            schema,
            accepted: Accepted::in_url(kind, url)?,
            vanished: VanishedTables::default(),
            options,
        })
    }

    /// An empty script that finds the lock tables of this URL.
    pub(crate) fn script(&self) -> Script {
        Script::in_schema(self.dialect(), self.schema.clone())
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.options {
            #[cfg(feature = "mysql")]
            Options::MySql(_) => Dialect::MySql,
            #[cfg(feature = "postgres")]
            Options::Postgres(_) => Dialect::Postgres,
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres(&self) -> Option<&PostgresServer> {
        match &self.options {
            #[cfg(feature = "mysql")]
            Options::MySql(_) => None,
            Options::Postgres(server) => Some(server),
        }
    }

    /// What `diagnose` says about the URL.
    pub(crate) fn findings(&self) -> Vec<String> {
        match &self.options {
            #[cfg(feature = "mysql")]
            Options::MySql(dialer) => dialer.findings(),
            #[cfg(feature = "postgres")]
            Options::Postgres(server) => server.dialer.findings(),
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Fault> {
        Ok(Connection::new(match &self.options {
            #[cfg(feature = "mysql")]
            Options::MySql(dialer) => {
                let session = Session::mysql(dialer.dial().await?, self.accepted).await;
                session.map_err(|error| Fault::connecting(&self.address, error))?
            }
            #[cfg(feature = "postgres")]
            Options::Postgres(server) => {
                Session::Postgres(server.dialer.dial().await?, server.clone())
            }
        }))
    }
}
