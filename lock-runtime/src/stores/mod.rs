//! The stores, a folder each, and the list that leads from a URL to one of them.
//!
//! A new store implements the traits of [`contract`](crate::contract), and is named in [`Kind`] and
//! [`connector`]. If a lock on it is a queue of entries that can be watched, it implements the
//! smaller traits in `queue/backend.rs` in place of `Store`.

#[cfg(feature = "etcd")]
mod etcd;
mod kind;
mod memory;
#[cfg(feature = "_queue")]
mod queue;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "_sql")]
mod sql;
#[cfg(feature = "zookeeper")]
mod zookeeper;

pub(crate) use self::kind::Kind;
#[cfg(test)]
pub(crate) use self::memory::Table;
use crate::connect::login::LoginSource;
use crate::connect::url::StoreUrl;
use crate::contract::{Connector, Context, StoreError};

/// Has the store of this `kind` read its `url`.
#[cfg_attr(not(feature = "_server"), allow(unused_variables))]
pub(crate) fn connector(
    kind: Kind,
    url: &StoreUrl,
    login: LoginSource,
    context: Context,
) -> Result<Box<dyn Connector>, StoreError> {
    Ok(match kind {
        Kind::Memory => Box::new(memory::MemoryConnector::new(url, context)?),
        #[cfg(feature = "redis")]
        Kind::Redis | Kind::Sentinel | Kind::Cluster | Kind::Redlock => {
            Box::new(redis::RedisConnector::new(kind, url, login, context)?)
        }
        #[cfg(feature = "zookeeper")]
        Kind::ZooKeeper => Box::new(zookeeper::ZooKeeperConnector::new(url, login, context)?),
        #[cfg(feature = "etcd")]
        Kind::Etcd => Box::new(etcd::EtcdConnector::new(url, login, context)?),
        #[cfg(feature = "mysql")]
        Kind::MySql | Kind::MySqlRow => {
            Box::new(sql::SqlConnector::new(kind, url, login, context)?)
        }
        #[cfg(feature = "postgres")]
        Kind::Postgres => Box::new(sql::SqlConnector::new(kind, url, login, context)?),

        #[allow(unreachable_patterns)]
        _ => return Err(StoreError::feature_off(kind.name(), kind.feature())),
    })
}
