//! Each store's lock recipe, bare on the store's own client, for one task with no rivals.

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use sqlx::{Connection, MySqlConnection, PgConnection, query, raw_sql};
use tokio::sync::Mutex;
use zookeeper_client::{Acls, CreateMode};

pub enum Recipe {
    /// An insert that takes over an expired row, and an owner-checked delete.
    MySql(Mutex<MySqlConnection>),
    Postgres(Mutex<PgConnection>),
    /// Create a sequential node, list its siblings, delete it.
    ZooKeeper(zookeeper_client::Client),
    /// Grant a lease, put a key on it and read its siblings, revoke the lease.
    Etcd(Box<etcd_client::Client>),
}

const TABLE: &str = "CREATE TABLE IF NOT EXISTS bare_leases (name varchar(255) PRIMARY KEY, \
                     owner bigint NOT NULL, expires timestamp(6) NOT NULL)";

impl Recipe {
    pub async fn connect(url: &str) -> Result<Self> {
        let plain = url.split('?').next().unwrap_or_default();
        let (scheme, hosts) = plain.split_once("://").context("a URL")?;
        Ok(match scheme {
            "mysql" => {
                let mut leases = MySqlConnection::connect(plain).await?;
                raw_sql(TABLE).execute(&mut leases).await?;
                Self::MySql(leases.into())
            }
            "postgres" => {
                let mut leases = PgConnection::connect(plain).await?;
                raw_sql(TABLE).execute(&mut leases).await?;
                Self::Postgres(leases.into())
            }
            "zookeeper" => {
                let client = zookeeper_client::Client::connect(hosts).await?;
                client
                    .mkdir(
                        "/bare",
                        &CreateMode::Persistent.with_acls(Acls::anyone_all()),
                    )
                    .await?;
                Self::ZooKeeper(client)
            }
            "etcd" => Self::Etcd(Box::new(etcd_client::Client::connect([hosts], None).await?)),
            _ => bail!("no recipe for {scheme}"),
        })
    }

    pub async fn with_lock(&self, key: &str, body: impl Future<Output = ()>) -> Result<()> {
        let owner = fastrand::i64(..);

        match self {
            Self::MySql(leases) => with_mysql_lease(leases, key, owner, body).await?,
            Self::Postgres(leases) => {
                let leases = &mut *leases.lock().await;
                let take = "INSERT INTO bare_leases VALUES ($1, $2, now() + interval '30 s') \
                            ON CONFLICT (name) DO UPDATE SET owner = $2, expires = excluded.expires \
                            WHERE bare_leases.expires < now() RETURNING owner";
                query(take)
                    .bind(key)
                    .bind(owner)
                    .fetch_one(&mut *leases)
                    .await?;
                body.await;
                let free = query("DELETE FROM bare_leases WHERE name = $1 AND owner = $2");
                free.bind(key).bind(owner).execute(leases).await?;
            }
            Self::ZooKeeper(client) => {
                let mode = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
                let (_, sequence) = client.create("/bare/lock-", &[], &mode).await?;
                ensure!(
                    client.list_children("/bare").await?.len() == 1,
                    "the key is taken"
                );
                body.await;
                client
                    .delete(&format!("/bare/lock-{sequence}"), None)
                    .await?;
            }
            Self::Etcd(client) => {
                let (mut leases, queue) = (client.lease_client(), format!("bare/{key}/"));
                let lease = leases.grant(30, None).await?.id();
                let entry = format!("{queue}{owner}");
                let take = Txn::new()
                    .when([Compare::create_revision(&*entry, CompareOp::Equal, 0)])
                    .and_then([
                        TxnOp::put(&*entry, "", Some(PutOptions::new().with_lease(lease))),
                        TxnOp::get(queue, Some(GetOptions::new().with_prefix())),
                    ]);
                ensure!(
                    client.kv_client().txn(take).await?.succeeded(),
                    "the key is taken"
                );
                body.await;
                leases.revoke(lease).await?;
            }
        }
        Ok(())
    }
}

async fn with_mysql_lease(
    leases: &Mutex<MySqlConnection>,
    key: &str,
    owner: i64,
    body: impl Future<Output = ()>,
) -> Result<()> {
    let leases = &mut *leases.lock().await;
    let take = "INSERT INTO bare_leases VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 30 SECOND) \
                ON DUPLICATE KEY UPDATE owner = IF(expires < UTC_TIMESTAMP(6), VALUES(owner), owner), \
                expires = IF(owner = VALUES(owner), VALUES(expires), expires)";
    query(take)
        .bind(key)
        .bind(owner)
        .execute(&mut *leases)
        .await?;
    body.await;
    let free = query("DELETE FROM bare_leases WHERE name = ? AND owner = ?");
    let freed = free.bind(key).bind(owner).execute(leases).await?;
    ensure!(freed.rows_affected() == 1, "the key was taken");
    Ok(())
}
