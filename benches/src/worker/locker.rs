//! The contenders, behind one call.

use std::time::Duration;

use anyhow::Result;
use lock_runtime::{LockError, distributed_lock};
use redis::Script;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use rslock::LockManager;

use super::recipes::Recipe;
use crate::job::{Contender, PERMITS};

const TTL: Duration = Duration::from_secs(30);

pub enum Locker {
    Ours,
    OursBackground,
    OursFair,
    OursShared,
    OursLimited,
    Bare(MultiplexedConnection, Script),
    Recipe(Box<Recipe>),

    Rslock(LockManager),
}

#[distributed_lock(key = "order:<id>")]
async fn ours(id: usize, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

#[distributed_lock(key = "order:<id>", release = "background")]
async fn ours_background(id: usize, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

#[distributed_lock(key = "order:<id>", fair = true)]
async fn ours_fair(id: usize, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

#[distributed_lock(key = "order:<id>", shared = true)]
async fn ours_shared(id: usize, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

#[distributed_lock(key = "order:<id>", limit = PERMITS)]
async fn ours_limited(id: usize, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

/// A client with `TCP_NODELAY`, as we have it.
fn redis_client(url: &str) -> Result<Client> {
    let settings = TcpSettings::default().set_nodelay(true);
    Ok(Client::open(
        url.into_connection_info()?.set_tcp_settings(settings),
    )?)
}

impl Locker {
    /// Connects, and locks once so that scripts and statements are loaded.
    pub async fn connect(url: &str, contender: Contender) -> Result<Self> {
        let ours = async |locker| lock_runtime::init(url).await.map(|_| locker);
        let locker = match contender {
            Contender::Ours => ours(Self::Ours).await?,
            Contender::OursBackground => ours(Self::OursBackground).await?,
            Contender::OursFair => ours(Self::OursFair).await?,
            Contender::OursShared => ours(Self::OursShared).await?,
            Contender::OursLimited => ours(Self::OursLimited).await?,
            Contender::Bare if url.starts_with("redis") => {
                let config = AsyncConnectionConfig::new().set_response_timeout(None);
                let client = redis_client(url)?;
                let connection = client
                    .get_multiplexed_async_connection_with_config(&config)
                    .await?;
                let unlock = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
                              return redis.call('DEL', KEYS[1]) end return 0";
                Self::Bare(connection, Script::new(unlock))
            }
            Contender::Bare => Self::Recipe(Box::new(Recipe::connect(url).await?)),

            Contender::Rslock => Self::Rslock(LockManager::new(vec![url])),
            Contender::RslockTuned => {
                let mut manager = LockManager::from_clients(vec![redis_client(url)?]);
                manager.set_retry(u32::MAX, Duration::from_millis(20));
                Self::Rslock(manager)
            }
        };
        locker.with_lock(0, async {}).await?;
        Ok(locker)
    }

    pub async fn with_lock(&self, id: usize, body: impl Future<Output = ()>) -> Result<()> {
        match self {
            Self::Ours => ours(id, body).await?,
            Self::OursBackground => ours_background(id, body).await?,
            Self::OursFair => ours_fair(id, body).await?,
            Self::OursShared => ours_shared(id, body).await?,
            Self::OursLimited => ours_limited(id, body).await?,
            Self::Bare(connection, unlock) => {
                let mut connection = connection.clone();
                let (key, owner) = (format!("bare:order:{id}"), fastrand::u64(..));
                let mut set = redis::cmd("SET");
                set.arg(&key)
                    .arg(owner)
                    .arg("NX")
                    .arg("PX")
                    .arg(TTL.as_millis());
                while !set.query_async::<bool>(&mut connection).await? {}
                body.await;
                unlock
                    .key(&key)
                    .arg(owner)
                    .invoke_async::<()>(&mut connection)
                    .await?;
            }
            Self::Recipe(recipe) => {
                Box::pin(recipe.with_lock(&format!("order:{id}"), body)).await?
            }

            Self::Rslock(manager) => {
                let key = format!("rslock:order:{id}");
                let lock = manager.acquire_no_guard(key.as_bytes(), TTL).await?;
                body.await;
                manager.unlock(&lock).await;
            }
        }
        Ok(())
    }
}
