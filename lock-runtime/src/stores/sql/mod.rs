//! Locks in MySQL, MariaDB and PostgreSQL. `docs/sql.md` gives the stored format.
//!
//! ```text
//! row      `?mode=row`: a lease, plus a row lock on a connection of its own
//! lease    the lease table and its queue, written once for both dialects
//! schema   makes and checks the tables
//! url      what a URL and the environment ask for
//! wire     connections, pools and round trips
//! ```

// Each database uses its own share of what this module offers.
#![cfg_attr(not(all(feature = "mysql", feature = "postgres")), allow(dead_code))]

mod dialect;
mod lease;
mod name;
mod row;
mod schema;
mod schema_name;
mod url;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

use self::lease::LeaseStore;
use self::row::RowStore;
use self::wire::{BATCH, Endpoint};
use crate::connect::login::LoginSource;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Abilities, Connector, Context, Store, StoreError};
use crate::stores::Kind;

pub(super) struct SqlConnector {
    kind: Kind,
    /// The limit of row mode.
    most_locks: usize,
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
        let most_locks = RowStore::most_locks(url)?;
        Ok(Self {
            kind,
            most_locks,
            endpoint,
            context,
        })
    }
}

#[async_trait]
impl Connector for SqlConnector {
    fn abilities(&self) -> Abilities {
        Abilities {
            fair: true,
            // A row lock ends with its connection, so it can't outlast a holder that dies.
            min_hold: self.kind != Kind::MySqlRow,
            // A row has one lock, and a connection for each reader would not scale.
            shared: self.kind != Kind::MySqlRow,
            limit: self.kind != Kind::MySqlRow,
            check: false,
            most_held: (self.kind == Kind::MySqlRow).then_some(self.most_locks),
            batch: BATCH,
            window: 4 * BATCH,
            polls: 2 * BATCH,
            renewals: 16 * BATCH,
            ordered: false,
            // Row mode makes several round trips for a grant, so it would gain little.
            inline: self.kind != Kind::MySqlRow,
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        let (endpoint, context) = (self.endpoint.clone(), self.context.clone());
        Ok(match self.kind {
            Kind::MySqlRow => {
                Arc::new(RowStore::connect(endpoint, self.most_locks, context).await?)
            }
            _ => Arc::new(LeaseStore::connect(endpoint, &[], context).await?),
        })
    }
}
