//! Locks in MySQL, MariaDB and PostgreSQL. `docs/sql.md` gives the stored format.
//!
//! ```text
//! store    the `Store` and `Admin` traits, and the upkeep in the background
//! row      `?mode=row`: a lease, plus a row lock on a connection of its own
//! lease    the lease table and its queue, written once for both dialects
//! schema   makes and checks the tables
//! wire     scripts, the pool, and a folder for each database with its login
//! url      what a URL and the environment ask for
//! ```
//!
//! Each imports only from those below it in this list.

mod dialect;
mod lease;
mod name;
mod row;
mod schema;
mod schema_name;
mod store;
mod url;
mod wire;

use std::num::NonZeroU16;
use std::sync::Arc;

use async_trait::async_trait;

use self::store::SqlStore;
use self::wire::{BATCH, Endpoint};
use crate::connect::login::LoginSource;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Abilities, Connector, Context, Store, StoreError};
use crate::stores::Kind;

const DEFAULT_CONNECTIONS: u16 = 64;

pub(super) struct SqlConnector {
    /// The value of `?connections=`. It is set only in row mode.
    most_row_locks: Option<usize>,
    endpoint: Arc<Endpoint>,
    context: Context,
}

impl SqlConnector {
    pub(super) fn new(
        kind: Kind,
        url: &StoreUrl,
        login: LoginSource,
        context: Context,
    ) -> Result<Self, StoreError> {
        let endpoint = Arc::new(Endpoint::new(kind, url, login)?);
        if kind != Kind::MySqlRow && url.parameter("connections").is_some() {
            return Err(UrlError::new("`connections` applies only with `mode=row`").into());
        }
        let limit = url.parsed("connections", "a number from 1 to 65535")?;
        let limit = limit.map_or(DEFAULT_CONNECTIONS, NonZeroU16::get);
        Ok(Self {
            most_row_locks: (kind == Kind::MySqlRow).then_some(limit.into()),
            endpoint,
            context,
        })
    }
}

#[async_trait]
impl Connector for SqlConnector {
    fn abilities(&self) -> Abilities {
        let is_row_mode = self.most_row_locks.is_some();
        Abilities {
            fair: true,
            // A row lock ends with its connection, so it can't outlast a holder that dies.
            min_hold: !is_row_mode,
            // A row has one lock, and a connection for each reader would not scale.
            shared: !is_row_mode,
            limit: !is_row_mode,
            check: false,
            most_held: self.most_row_locks,
            batch: BATCH,
            window: 4 * BATCH,
            polls: 2 * BATCH,
            renewals: 16 * BATCH,
            ordered: false,
            // Row mode makes several round trips for a grant, so it would gain little.
            inline: !is_row_mode,
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        let store = SqlStore::connect(&self.endpoint, self.most_row_locks, self.context.clone());
        Ok(Arc::new(store.await?))
    }
}
