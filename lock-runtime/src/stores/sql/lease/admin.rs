//! What operators and observers ask: who holds a lock, which locks are held, and to free one.

use std::collections::HashMap;
use std::time::Duration;

use super::holders::SEVERAL;
use super::lease_row::{LeaseRow, StoredLease};
use super::table::LeaseTable;
use crate::contract::{Calls, Observe, Page, StoreError, suffix};
use crate::info::{Holder, HolderInfo, LockInfo};
use crate::key::Key;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Durability, Fault, FaultKind, Lane, Row, Script};

/// How many rows a page of a listing covers, free ones included.
const PAGE: usize = 256;

/// Rows with the columns of a lease, and then from [`DETAILS`] on those of one of its holders: the
/// owner, the process, the token, the microseconds left and the value.
type HolderRows = HashMap<Name, Vec<Row>>;
const DETAILS: usize = LeaseRow::NEXT_COLUMN;

impl LeaseTable {
    pub(crate) async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        let rows = self
            .rows(&self.sql.among(&[&self.name(key)].into()))
            .await?;
        // A user without rights to `lock_holders` can do without the details. But for a leader that
        // must be an error, or it would seem to have no value.
        let is_leader = rows.iter().any(has_value);
        let details = match self.details(&rows, Lane::Call).await {
            Err(fault) if fault.kind == FaultKind::Denied && !is_leader => HolderRows::new(),
            details => details?,
        };
        rows.first()
            .map_or(Ok(None), |row| self.describe(row, &details))
    }

    /// Reads the leases in one statement, and in a second the values of the leaders that have one. It
    /// reads neither waiters nor readers, and like a poll it leaves a connection to calls.
    pub(crate) async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        let names: Vec<_> = calls.iter().map(|call| self.name(&call.key)).collect();
        let (columns, now) = (LeaseRow::columns(self.dialect()), self.dialect().now());
        let among = self.sql.among(&names.iter().collect());
        let sql = format!(
            "SELECT {columns},0 FROM lock_leases \
             WHERE {among} AND expires_at>{now} AND owner<>'{SEVERAL}'"
        );
        let rows = self.query_in_time(&sql).await?;
        let details = self
            .details(&rows, Lane::Poll)
            .await
            .map_err(StoreError::from);
        let rows = rows.iter().map(|row| Ok((row.name(0)?, row)));
        let rows = rows.collect::<Result<HashMap<_, _>, StoreError>>()?;
        let lock = |name| match (rows.get(name), &details) {
            (None, _) => Ok(None),
            (Some(row), Ok(details)) => self.describe(row, details),
            (Some(row), Err(error)) if has_value(row) => Err(error.clone()),
            (Some(row), Err(_)) => self.describe(row, &HolderRows::new()),
        };
        calls.answer(names.iter().map(|name| Ok(lock(name)?.into())).enumerate());
        Ok(())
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
        let details = match self.details(&rows, Lane::Call).await {
            Err(fault) if fault.kind == FaultKind::Denied => HolderRows::new(),
            details => details?,
        };
        let describe = |row| self.describe(row, &details).transpose();
        let locks = rows.iter().filter_map(describe);
        Ok(Page {
            locks: locks.collect::<Result<_, _>>()?,
            next: rows.get(PAGE - 1).map(|last| last.text(0).to_owned()),
        })
    }

    /// Ends the grant that it finds. Its write names that grant's token, so even if it arrives late,
    /// it can't end a later one.
    pub(crate) async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let name = self.name(key);
        let this = self.sql.among(&[&name].into());
        let rows = self.rows(&this).await?;
        let record = rows.first().map(LeaseRow::read);
        let lease = match record.transpose()? {
            None | Some(LeaseRow::Free) => return Ok(false),
            Some(LeaseRow::Held(lease)) => lease,
            Some(LeaseRow::Foreign) => {
                return Err(StoreError::config(
                    "its row in lock_leases has a format that this version does not know; \
                     release it with the version that wrote it",
                ));
            }
        };
        let filter = format!("{this} AND format=1 AND token={}", lease.token);
        let mut script = Script::new();
        script.requires_primary = true;
        let free = self.sql.update_leases("expires_at=0,owner=''", 1, filter);
        script.write(Durability::Synced, free);
        // A holder that is woken renews, and so finds out. One that is not, finds out later.
        let holders = self.details(&rows, Lane::Call).await.unwrap_or_default();
        let holders = holders.values().flatten().map(|row| row.text(DETAILS));
        let mut holders: Vec<_> = holders.chain([&*lease.owner]).collect();
        // `several` and the empty owner are nobody's id.
        holders.retain(|owner| owner.contains('-'));
        self.notify(&mut script, &holders);
        self.notify_heads(&mut script, &[&name].into());
        self.run(&script).await?;
        Ok(true)
    }

    /// The first page of records that match, each with its number of waiters.
    async fn rows(&self, filter: &str) -> Result<Vec<Row>, StoreError> {
        let (columns, now) = (LeaseRow::columns(self.dialect()), self.dialect().now());
        let sql = format!(
            "SELECT {columns},(SELECT COUNT(*) FROM lock_waiters w \
             WHERE w.name=lock_leases.name AND w.expires_at>{now}) \
             FROM lock_leases WHERE {filter} ORDER BY name LIMIT {PAGE}"
        );
        Ok(self.query(&sql).await?)
    }

    /// Reads those leases again that have rows in `lock_holders`, this time with those rows.
    async fn details(&self, leases: &[Row], lane: Lane) -> Result<HolderRows, Fault> {
        let has_rows = |row: &&Row| row.text(2) == SEVERAL || has_value(row);
        let names = leases.iter().filter(has_rows).map(|row| row.name(0));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() {
            return Ok(HolderRows::new());
        }
        let dialect = self.dialect();
        let (columns, now) = (LeaseRow::columns(dialect), dialect.now());
        let among = self.sql.among(&names.iter().collect());
        let value = dialect.hex("leader_value");
        let sql = format!(
            "SELECT {columns},its_owner,its_holder,its_token,its_end-{now},its_value FROM lock_leases \
             LEFT JOIN (SELECT name AS its_name,owner AS its_owner,holder AS its_holder,\
             token AS its_token,GREATEST(expires_at,0) AS its_end,{value} AS its_value \
             FROM lock_holders WHERE {among}) holders ON its_name=name AND (its_owner=owner \
             OR owner='{SEVERAL}' AND its_token>=token AND its_end>{now}) WHERE {among}"
        );
        let mut details: HolderRows = names.into_iter().map(|name| (name, Vec::new())).collect();
        for row in self.pool.query(&sql, self.options().in_lane(lane)).await? {
            details.entry(row.name(0)?).or_default().push(row);
        }
        Ok(details)
    }

    fn describe(&self, row: &Row, details: &HolderRows) -> Result<Option<LockInfo>, StoreError> {
        let name = row.name(0)?;
        let Some(key) = name.key(&self.context.prefix) else {
            return Ok(None);
        };
        let waiters = Some(row.number(LeaseRow::NEXT_COLUMN)?);
        let details = details.get(&name);
        // The later read counts, since its lease and its holders are from one moment.
        let latest = details.map_or(Some(row), |rows| rows.first());
        let lease = match latest.map(LeaseRow::read).transpose()? {
            None | Some(LeaseRow::Free) => return Ok(None),
            Some(LeaseRow::Foreign) => return Ok(Some(LockInfo::new(&key, Vec::new(), waiters))),
            Some(LeaseRow::Held(lease)) => lease,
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

/// Whether a lease is that of a leader with a value.
fn has_value(lease: &Row) -> bool {
    lease.text(2).ends_with(suffix::VALUE)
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
