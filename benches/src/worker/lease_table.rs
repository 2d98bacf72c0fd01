//! The manual's recipe for the lease table, bare on one `sqlx` connection: take and confirm in one
//! round trip, release in another. Its statements are plain text.

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, raw_sql};
use tokio::sync::Mutex;

pub enum LeaseTable {
    /// In row mode, with the connection that holds the row.
    MySql(Mutex<MySqlConnection>, Option<Mutex<MySqlConnection>>),
    Postgres(Mutex<PgConnection>),
}

const NAME: &str = "'bare:order:0'";
const LEASE_MICROS: u32 = 30_000_000;

impl LeaseTable {
    pub async fn connect(url: &str) -> Result<Self> {
        // This makes the tables.
        lock_runtime::LockClient::connect(url).await?;
        let plain = url.split('?').next().unwrap_or_default();
        if url.starts_with("postgres") {
            return Ok(Self::Postgres(PgConnection::connect(plain).await?.into()));
        }
        let rows = if url.contains("mode=row") {
            Some(MySqlConnection::connect(plain).await?.into())
        } else {
            None
        };
        Ok(Self::MySql(
            MySqlConnection::connect(plain).await?.into(),
            rows,
        ))
    }

    pub async fn with_lock(&self, body: impl Future<Output = ()>) -> Result<()> {
        let owner = format!("'{:032x}-1'", fastrand::u128(..));
        let (now, take_over) = match self {
            Self::MySql(..) => (
                "TIMESTAMPDIFF(MICROSECOND,'1970-01-01',UTC_TIMESTAMP(6))",
                MYSQL,
            ),
            Self::Postgres(_) => ("(date_part('epoch',now())*1000000::float8)::int8", POSTGRES),
        };
        let ours = format!("name={NAME} AND owner={owner} AND expires_at>{now}");
        let take = raw_sql(AssertSqlSafe(format!(
            "INSERT INTO lock_leases VALUES ({NAME},1,{owner},'1@bare',{now},1,{now}+{LEASE_MICROS},0) \
             {take_over}; SELECT token,(SELECT token_floor FROM lock_sweeps WHERE format=1) \
             FROM lock_leases WHERE {ours}"
        )));
        let free = format!("UPDATE lock_leases SET owner='',expires_at=0 WHERE {ours}");
        let free = raw_sql(AssertSqlSafe(free));

        let freed = match self {
            Self::Postgres(leases) => {
                let leases = &mut *leases.lock().await;
                ensure!(leases.fetch_all(take).await?.len() == 1, "the key is taken");
                body.await;
                leases.execute(free).await?.rows_affected()
            }
            Self::MySql(leases, rows) => {
                let leases = &mut *leases.lock().await;
                ensure!(leases.fetch_all(take).await?.len() == 1, "the key is taken");
                match rows {
                    Some(rows) => with_row(&mut *rows.lock().await, body).await?,
                    None => body.await,
                }
                leases.execute(free).await?.rows_affected()
            }
        };
        ensure!(freed == 1, "the lease was lost");
        Ok(())
    }
}

const MYSQL: &str = "ON DUPLICATE KEY UPDATE \
    token=IF(GREATEST(expires_at,queued_until)<=VALUES(token),GREATEST(token+tokens,VALUES(token)),token),\
    owner=IF(GREATEST(expires_at,queued_until)<=VALUES(token),VALUES(owner),owner),\
    expires_at=IF(owner=VALUES(owner),VALUES(expires_at),expires_at)";

const POSTGRES: &str = "ON CONFLICT (name) DO UPDATE SET \
    token=GREATEST(lock_leases.token+lock_leases.tokens,excluded.token),\
    owner=excluded.owner,expires_at=excluded.expires_at \
    WHERE GREATEST(lock_leases.expires_at,lock_leases.queued_until)<=excluded.token";

async fn with_row(rows: &mut MySqlConnection, body: impl Future<Output = ()>) -> Result<()> {
    let lock = format!(
        "INSERT IGNORE INTO lock_rows VALUES ({NAME},1); START TRANSACTION; \
         SELECT format FROM lock_rows WHERE name={NAME} FOR UPDATE"
    );
    let locked = rows.fetch_all(raw_sql(AssertSqlSafe(lock))).await?;
    ensure!(locked.len() == 1, "the row is missing");
    body.await;
    rows.execute(raw_sql("ROLLBACK")).await?;
    Ok(())
}
