//! Reading the rows of `lock_leases` and `lock_waiters`.

use std::collections::HashMap;
use std::time::Duration;

use crate::contract::StoreError;
use crate::info::Holder;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::Row;

/// A lock's row, as one read saw it.
#[derive(Clone, Debug)]
pub(super) enum LeaseRow {
    Free,
    Held(StoredLease),
    /// In a format that we don't know. It counts as held.
    Foreign,
}

#[derive(Clone, Debug)]
pub(super) struct StoredLease {
    /// Empty if the lock was released, and is kept for `min_hold`.
    pub owner: String,
    pub holder: Option<Holder>,
    pub token: i64,
    pub tokens: i64,
    pub left: Duration,
    /// No row that was swept before the read had a higher token.
    pub floor: i64,
}

/// The first live place in a queue.
#[derive(Clone, Debug)]
pub(super) struct QueueHead {
    pub owner: String,
    pub left: Duration,
}

impl LeaseRow {
    /// The index of a column that follows [`columns`](Self::columns).
    pub(super) const NEXT_COLUMN: usize = 9;

    /// What to select from `lock_leases`.
    pub(super) fn columns(dialect: Dialect) -> String {
        format!(
            "{},format,owner,holder,token,tokens,expires_at,{},\
             (SELECT token_floor FROM lock_sweeps WHERE format=1)",
            dialect.hex_name(),
            dialect.now()
        )
    }

    pub(super) fn read(row: &Row) -> Result<Self, StoreError> {
        if row.text(1) != "1" {
            return Ok(Self::Foreign);
        }
        let left = row.number::<i64>(6)?.saturating_sub(row.number(7)?);
        if left <= 0 {
            return Ok(Self::Free);
        }
        let has_floor = !row.text(8).is_empty();
        Ok(Self::Held(StoredLease {
            owner: row.text(2).to_owned(),
            holder: Holder::parse(row.text(3)).map(|holder| holder.with_owner(row.text(2))),
            token: row.number(4)?,
            tokens: row.number(5)?,
            left: Duration::from_micros(left.unsigned_abs()),
            floor: if has_floor { row.number(8)? } else { 0 },
        }))
    }
}

/// Reads rows whose first column is the name.
pub(super) fn by_name<T>(
    rows: &[Row],
    read: fn(&Row) -> Result<T, StoreError>,
) -> Result<HashMap<Name, T>, StoreError> {
    let entry = |row: &Row| Ok((row.name(0)?, read(row)?));
    rows.iter().map(entry).collect()
}
