//! What operators ask: who holds a lock, which locks are held, and to free one.

use std::collections::HashMap;
use std::time::Duration;

use super::holders::SEVERAL;
use super::record::{Record, StoredLease};
use super::table::LeaseTable;
use crate::contract::{Page, StoreError, suffix};
use crate::info::{Holder, HolderInfo, LockInfo};
use crate::key::Key;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Fault, FaultKind, Row};

/// How many rows a page of a listing covers, free ones included.
const PAGE: usize = 256;

/// Rows with the columns of a lease, and then from [`DETAILS`] on those of one of its holders: the
/// owner, the process, the token, the microseconds left and the value.
type Details = HashMap<Name, Vec<Row>>;
const DETAILS: usize = Record::NEXT_COLUMN;

impl LeaseTable {
    pub(crate) async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        let rows = self.rows(&self.dialect().among([&self.name(key)])).await?;
        // An observer must not take a value that it may not read for an empty one.
        let is_leader = rows.iter().any(|row| row.text(2).ends_with(suffix::VALUE));
        let details = match self.details(&rows).await {
            Err(fault) if fault.kind == FaultKind::Denied && !is_leader => Details::new(),
            details => details?,
        };
        rows.first()
            .map_or(Ok(None), |row| self.describe(row, &details))
    }

    pub(crate) async fn list(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<Page, StoreError> {
        let literal = |name: &Name| self.dialect().literal(name);
        let first = self.name(prefix);
        let start = match cursor.and_then(Name::from_hex) {
            Some(last) => format!("name>{}", literal(&last)),
            None => format!("name>={}", literal(&first)),
        };
        let end = literal(&first.end_of_range());
        let rows = self.rows(&format!("{start} AND name<{end}")).await?;
        let details = match self.details(&rows).await {
            Err(fault) if fault.kind == FaultKind::Denied => Details::new(),
            details => details?,
        };
        let locks = (rows.iter()).filter_map(|row| self.describe(row, &details).transpose());
        Ok(Page {
            locks: locks.collect::<Result<_, _>>()?,
            next: rows.get(PAGE - 1).map(|last| last.text(0).to_owned()),
        })
    }

    /// Ends the grant that it finds, and no later one, however late its write arrives.
    pub(crate) async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let name = self.name(key);
        let this = self.dialect().among([&name]);
        let rows = self.rows(&this).await?;
        let record = rows.first().map(Record::read);
        let lease = match record.transpose()? {
            None | Some(Record::Free) => return Ok(false),
            Some(Record::Held(lease)) => lease,
            Some(Record::Foreign) => {
                return Err(StoreError::config(
                    "its row in lock_leases has a format that this version does not know; \
                     release it with the version that wrote it",
                ));
            }
        };
        let filter = format!("{this} AND format=1 AND token={}", lease.token);
        let mut script = self.script();
        script.require_primary();
        script.write(&self.sql.update_leases("expires_at=0,owner=''", 1, filter));
        // A holder that is woken renews, and so finds out. One that is not, finds out later.
        let holders = self.details(&rows).await.unwrap_or_default();
        let holders = holders.values().flatten().map(|row| row.text(DETAILS));
        let holders = Vec::from_iter(holders.chain([&*lease.owner]).filter(|it| it.contains('-')));
        self.notify(&mut script, &holders);
        self.notify_heads(&mut script, &[&name].into());
        self.pool.run(&script, self.attempt()).await?;
        Ok(true)
    }

    /// The first page of records that match, each with its number of waiters.
    async fn rows(&self, filter: &str) -> Result<Vec<Row>, StoreError> {
        let (columns, now) = (Record::columns(self.dialect()), self.dialect().now());
        let mut script = self.script();
        let rows = script.plain(&format!(
            "SELECT {columns},(SELECT COUNT(*) FROM lock_waiters w \
             WHERE w.name=lock_leases.name AND w.expires_at>{now}) \
             FROM lock_leases WHERE {filter} ORDER BY name LIMIT {PAGE}"
        ));
        Ok(self.pool.run(&script, self.attempt()).await?[rows]
            .rows
            .clone())
    }

    /// Reads those leases again that have rows in `lock_holders`, this time with those rows.
    async fn details(&self, leases: &[Row]) -> Result<Details, Fault> {
        let has_rows = |row: &&Row| row.text(2) == SEVERAL || row.text(2).ends_with(suffix::VALUE);
        let names = leases.iter().filter(has_rows).map(|row| row.name(0));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() {
            return Ok(Details::new());
        }
        let dialect = self.dialect();
        let (columns, among, now) = (
            Record::columns(dialect),
            dialect.among(&names),
            dialect.now(),
        );
        let value = dialect.hex("leader_value");
        let mut script = self.script();
        let rows = script.plain(&format!(
            "SELECT {columns},its_owner,its_holder,its_token,its_end-{now},its_value FROM lock_leases \
             LEFT JOIN (SELECT name AS its_name,owner AS its_owner,holder AS its_holder,\
             token AS its_token,GREATEST(expires_at,0) AS its_end,{value} AS its_value \
             FROM lock_holders WHERE {among}) holders ON its_name=name AND (its_owner=owner \
             OR owner='{SEVERAL}' AND its_token>=token AND its_end>{now}) WHERE {among}"
        ));
        let mut details = Details::from_iter(names.into_iter().map(|name| (name, Vec::new())));
        for row in &self.pool.run(&script, self.attempt()).await?[rows].rows {
            details.entry(row.name(0)?).or_default().push(row.clone());
        }
        Ok(details)
    }

    fn describe(&self, row: &Row, details: &Details) -> Result<Option<LockInfo>, StoreError> {
        let name = row.name(0)?;
        let Some(key) = name.key(&self.context.prefix) else {
            return Ok(None);
        };
        let waiters = Some(row.number(Record::NEXT_COLUMN)?);
        let details = details.get(&name);
        // The later read counts, since its lease and its holders are from one moment.
        let latest = details.map_or(Some(row), |rows| rows.first());
        let lease = match latest.map(Record::read).transpose()? {
            None | Some(Record::Free) => return Ok(None),
            Some(Record::Foreign) => return Ok(Some(LockInfo::new(&key, Vec::new(), waiters))),
            Some(Record::Held(lease)) => lease,
        };
        let (lease_left, mut details) = (Some(lease.left), details.into_iter().flatten());
        let holders = match &*lease.owner {
            SEVERAL => details.filter_map(one_of_several).collect(),
            _ => vec![exclusive(lease, details.next())],
        };
        let mut info = LockInfo::new(&key, holders, waiters);
        info.lease_left = lease_left;
        Ok(Some(info))
    }
}

fn exclusive(lease: StoredLease, details: Option<&Row>) -> HolderInfo {
    let value = details.and_then(|row| Name::from_hex(row.text(DETAILS + 4))?.key(""));
    HolderInfo {
        process: lease.holder,
        token: lease.token.try_into().ok(),
        lease_left: Some(lease.left),
        value: value.map(Into::into),
        ..HolderInfo::default()
    }
}

/// It gives `None` for the row of a lease that has no holder left.
fn one_of_several(row: &Row) -> Option<HolderInfo> {
    Some(HolderInfo {
        mode: suffix::mode(row.text(DETAILS)),
        process: Holder::parse(row.text(DETAILS + 1)),
        token: Some(row.number(DETAILS + 2).ok()?),
        lease_left: row.number(DETAILS + 3).ok().map(Duration::from_micros),
        value: None,
    })
}
