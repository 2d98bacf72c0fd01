//! The statements that take, queue for, renew and free leases, each for a batch of owners.
//!
//! Each is atomic and needs no transaction around it, so no row stays locked for a client that has
//! frozen. Each locks its rows in the order of their primary key. None alters a row of another format,
//! or writes on a server that is not the primary.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use super::lease_row::LeaseRow;
use crate::contract::suffix;
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas, join};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::Script;

/// How long a place in a queue outlives its last heartbeat. A heartbeat may thus be 1.5 s late.
pub(super) const PLACE_LEASE: Duration = Duration::from_millis(2350);

/// The token floor, as an expression.
pub(super) const FLOOR: &str = "COALESCE((SELECT token_floor FROM lock_sweeps WHERE format=1),0)";

/// Identifies an owner's rows: its lease on a key, and its place in that key's queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowId {
    pub name: Name,
    /// [`Context::owner_id`](crate::contract::Context::owner_id), and then the suffix of its mode. No
    /// two keys have the same owner.
    pub owner: String,
}

impl RowId {
    pub(super) fn mode(&self) -> Mode {
        suffix::mode(&self.owner)
    }

    pub(super) fn class(&self) -> Class {
        match suffix::split(&self.owner).1 {
            "" => Class::Plain,
            suffix::VALUE => Class::Leader,
            _ => Class::Several,
        }
    }

    /// The id that a shared holder had before its downgrade.
    pub(super) fn as_exclusive(&self) -> Self {
        Self {
            name: self.name.clone(),
            owner: suffix::split(&self.owner).0.to_owned(),
        }
    }
}

/// The places that a heartbeat extends, and how long each is to last.
pub(super) type KeptPlaces<'a> = BTreeMap<&'a RowId, Duration>;

/// Which statements an owner needs. No batch mixes classes, so a plain lock never depends on
/// `lock_holders`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Plain,
    /// Exclusive, with a value.
    Leader,
    /// Shared or limited.
    Several,
}

/// What an acquire asks for.
#[derive(Clone, Copy)]
pub(super) struct WantedGrant {
    pub lease: Duration,
    pub tokens: u32,
}

/// Whether a take still has to check that nobody is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QueueCheck {
    /// It fails if the lease's row is marked as having a queue.
    Needed,
    /// A read of the queue has shown nobody ahead, so it ignores that mark.
    Passed,
}

/// What a statement does about a row that another transaction has locked.
#[derive(Clone, Copy)]
pub(super) enum LockedRows {
    Wait,
    Skip,
}

#[derive(Clone, Copy)]
pub(super) struct Statements {
    pub dialect: Dialect,
    /// The statements are for one owner, and have `$1` and `$2` in place of its key and its id.
    is_bound: bool,
}

impl Statements {
    pub(super) fn new(dialect: Dialect) -> Self {
        let is_bound = false;
        Self { dialect, is_bound }
    }

    /// Makes this owner the script's parameters, so that the server can prepare the statements. The
    /// result must be used for no other owner and no other script.
    pub(super) fn bind(self, script: &mut Script, id: &RowId) -> Self {
        script.bind(self.name(&id.name), self.owner(id));
        let is_bound = true;
        Self { is_bound, ..self }
    }

    /// Selects these leases, as [`LeaseRow::read`] reads them.
    pub(super) fn select(self, names: &BTreeSet<&Name>) -> String {
        let (columns, names) = (LeaseRow::columns(self.dialect), self.among(names));
        format!("SELECT {columns} FROM lock_leases WHERE {names}")
    }

    /// Grants each lock that is free, and extends each that its owner holds already. Of several
    /// owners on one lock, the first is tried.
    pub(super) fn take(
        self,
        ids: &[(&RowId, WantedGrant)],
        holder: &str,
        check: QueueCheck,
    ) -> String {
        let dialect = self.dialect;
        let mut ids = ids.to_vec();
        ids.sort_by_key(|(id, _)| &id.name);
        ids.dedup_by_key(|(id, _)| &id.name);
        let grants = ids.iter().map(|(id, WantedGrant { lease, tokens })| {
            (self.name(&id.name), self.owner(id), tokens, micros(*lease))
        });
        let now = dialect.now();
        let next_token = capped_sum("lock_leases.token", "lock_leases.tokens");
        let insert = "INSERT INTO lock_leases \
                      (name,format,owner,holder,token,tokens,expires_at,queued_until)";

        // The server parses this for every call, so each dialect has its shortest form. The new row's
        // token is the time, so it also serves as the clock. An extension keeps the grant's tokens.
        match dialect {
            Dialect::MySql => {
                let format = dialect.format_of_new_row();
                let rows = commas(grants.map(|(name, owner, tokens, lease)| {
                    format!("({name},{format},{owner},'{holder}',{now},{tokens},token+{lease},0)")
                }));
                let next_owner = match check {
                    QueueCheck::Needed => "IF(queued_until<=VALUES(token),VALUES(owner),'')",
                    QueueCheck::Passed => "VALUES(owner)",
                };
                // MySQL assigns from left to right, so the later columns see the new owner. An expired
                // owner is replaced even if we may not take the lock. If it were our own id, the later
                // columns would otherwise renew the lease, ahead of the queue.
                let (expired, ours) = (
                    "expires_at<=VALUES(token)",
                    "format=1 AND owner=VALUES(owner)",
                );
                format!(
                    "{insert} VALUES {rows} ON DUPLICATE KEY UPDATE \
                     owner=IF(format=1 AND {expired},{next_owner},owner),\
                     token=IF({ours} AND {expired},GREATEST({next_token},VALUES(token)),token),\
                     tokens=IF({ours} AND {expired},VALUES(tokens),tokens),\
                     holder=IF({ours},VALUES(holder),holder),\
                     expires_at=IF({ours},GREATEST(expires_at,VALUES(expires_at)),expires_at)"
                )
            }
            Dialect::Postgres => {
                let rows = commas(grants.map(|(name, owner, tokens, lease)| {
                    format!("({name},{owner},{tokens},{lease})")
                }));
                let no_queue = match check {
                    QueueCheck::Needed => "lock_leases.queued_until<=excluded.token",
                    QueueCheck::Passed => "TRUE",
                };
                let if_live = "CASE WHEN lock_leases.expires_at>excluded.token THEN";
                format!(
                    "{insert} SELECT name,1,owner,'{holder}',{now},tokens,{now}+lease,0 \
                     FROM (VALUES {rows}) asked(name,owner,tokens,lease) \
                     ON CONFLICT (name) DO UPDATE SET \
                     token={if_live} lock_leases.token \
                     ELSE GREATEST({next_token},excluded.token) END,\
                     tokens={if_live} lock_leases.tokens ELSE excluded.tokens END,\
                     holder=excluded.holder,owner=excluded.owner,\
                     expires_at=GREATEST(lock_leases.expires_at,excluded.expires_at) \
                     WHERE lock_leases.format=1 \
                     AND {if_live} lock_leases.owner=excluded.owner ELSE {no_queue} END"
                )
            }
        }
    }

    /// Moves the first token of each grant above `floor`, unless it is there already. It writes
    /// the row in either case, so that its commit waits for a synchronous standby.
    pub(super) fn raise_tokens(self, ids: &[&RowId], floor: i64) -> String {
        let raised = format!("GREATEST({floor}+1,{})", self.dialect.now());
        let token = format!("token=CASE WHEN token<={floor} THEN {raised} ELSE token END");
        self.update_leases(&token, ids.len(), self.held_by(ids))
    }

    /// Extends the leases that are still held under the given tokens. PostgreSQL returns their owners.
    pub(super) fn renew(self, renewals: &[(&RowId, u64, Duration)], locked: LockedRows) -> String {
        let ids: Vec<_> = renewals.iter().map(|(id, ..)| *id).collect();
        let tokens = per_owner(renewals.iter().map(|(id, token, _)| (*id, token)));
        let filter = format!("{} AND token={tokens}", self.held_by(&ids));
        let expiry = self.longer(renewals.iter().map(|(id, _, lease)| (*id, *lease)));
        let update = match locked {
            LockedRows::Wait => self.update_leases(&expiry, ids.len(), filter),
            LockedRows::Skip => self.update_unlocked_leases(&expiry, &filter),
        };
        match self.dialect {
            Dialect::MySql => update,
            Dialect::Postgres => update + " RETURNING owner",
        }
    }

    /// The assignment that makes each owner's row last for its lease from now, or longer.
    pub(super) fn longer<'a>(self, leases: impl Iterator<Item = (&'a RowId, Duration)>) -> String {
        let leases = per_owner(leases.map(|(id, lease)| (id, micros(lease))));
        let now = self.dialect.now();
        format!("expires_at=GREATEST(expires_at,{now}+{leases})")
    }

    /// Changes the leases that match, except for those that another transaction has locked.
    pub(super) fn update_unlocked_leases(self, changes: &str, filter: &str) -> String {
        let (table, primary) = (
            self.dialect.by_key("lock_leases"),
            self.dialect.on_primary(),
        );
        let rows = format!("SELECT name FROM {table} WHERE {primary} AND {filter}");
        let rows = self.dialect.skip_locked(&rows);
        match self.dialect {
            Dialect::MySql => format!(
                "UPDATE ({rows}) free STRAIGHT_JOIN {table} ON lock_leases.name=free.name SET {changes}"
            ),
            Dialect::Postgres => {
                format!("UPDATE lock_leases SET {changes} WHERE name=ANY(ARRAY({rows}))")
            }
        }
    }

    /// Frees the leases, each after the time that it is to be kept. The row stays, with its token.
    pub(super) fn release(self, releases: &[(&RowId, Option<Duration>)]) -> String {
        let ids: Vec<_> = releases.iter().map(|(id, _)| *id).collect();
        let expiry = per_owner(releases.iter().map(|(id, keep)| match keep {
            Some(keep) => (*id, self.after(*keep)),
            None => (*id, "0".to_owned()),
        }));
        let changes = format!("expires_at={expiry},owner=''");
        self.update_leases(&changes, ids.len(), self.held_by(&ids))
    }

    /// The condition that a row is the live lease of one of these owners.
    pub(super) fn held_by(self, ids: &[&RowId]) -> String {
        let names = self.among(&names_of(ids));
        let owners = commas(ids.iter().map(|id| self.owner(id)));
        let now = self.dialect.now();
        format!("{names} AND owner IN ({owners}) AND format=1 AND expires_at>{now}")
    }

    /// Selects those of these owners that have a live lease.
    pub(super) fn select_holding(self, ids: &[&RowId]) -> String {
        format!("SELECT owner FROM lock_leases WHERE {}", self.held_by(ids))
    }

    /// Marks the locks as having a queue, so that a new owner reads the queue before it takes one.
    pub(super) fn mark_queued(self, names: &BTreeSet<&Name>, lasting: Duration) -> String {
        let filter = format!("{} AND format=1", self.among(names));
        let mark = format!(
            "queued_until=GREATEST(queued_until,{})",
            self.after(lasting)
        );
        self.update_leases(&mark, names.len(), filter)
    }

    /// Gives each owner a place in its queue, in the order given, or extends the one that it has.
    pub(super) fn join(self, ids: &[(&RowId, Duration)]) -> String {
        let dialect = self.dialect;
        let mut ids: Vec<_> = ids.iter().zip(0..).collect();
        ids.sort();
        ids.dedup_by_key(|((id, _), _)| *id);
        let (now, format) = (dialect.now(), dialect.format_of_new_row());
        let rows = commas(ids.iter().map(|((RowId { name, owner }, lease), rank)| {
            let (name, expiry) = (dialect.literal(name), self.after(*lease));
            format!("({name},'{owner}',{format},{now}+{rank},{expiry})")
        }));
        format!(
            "INSERT INTO lock_waiters (name,owner,format,joined_at,expires_at) VALUES {rows} \
             {} expires_at={}",
            dialect.on_conflict("name,owner"),
            dialect.offered("expires_at")
        )
    }

    /// Extends places. It makes none, as their waiters may be leaving at this moment.
    pub(super) fn keep_places(self, places: &KeptPlaces) -> String {
        let ids: Vec<_> = places.keys().copied().collect();
        self.update("lock_waiters", &self.kept_until(places), &self.places(&ids))
    }

    /// Makes one statement of [`keep_places`](Self::keep_places) and a query, on PostgreSQL. Each row of
    /// the query gets the number of places that were kept as its last column.
    ///
    /// It needs no settings around it: it waits for no row, and makes its own commit an unsynced one.
    pub(super) fn keep_places_and(self, places: &KeptPlaces, query: &str) -> String {
        let ids: Vec<_> = places.keys().copied().collect();
        let own = format!(
            "SELECT name,owner FROM lock_waiters WHERE {}",
            self.places_of(&ids)
        );
        let (own, expiry) = (self.dialect.skip_locked(&own), self.kept_until(places));
        format!(
            "WITH extended AS (UPDATE lock_waiters SET {expiry} WHERE (name,owner) IN ({own}) \
             RETURNING set_config('synchronous_commit','off',true)) \
             SELECT *,(SELECT COUNT(*) FROM extended) FROM ({query}) query"
        )
    }

    /// The assignment that extends these places. Those in one queue all last equally long.
    fn kept_until(self, places: &KeptPlaces) -> String {
        let leases: BTreeMap<_, _> = places.iter().map(|(id, lease)| (&id.name, lease)).collect();
        let case = |(name, lease): (&Name, &Duration)| {
            format!("WHEN {} THEN {}", self.name(name), micros(*lease))
        };
        let (now, cases) = (self.dialect.now(), join(leases.into_iter().map(case), " "));
        format!("expires_at={now}+CASE name {cases} END")
    }

    pub(super) fn leave(self, ids: &[&RowId]) -> String {
        self.delete("lock_waiters", &self.places(ids))
    }

    /// Changes rows that are found by their primary key.
    pub(super) fn update(self, table: &str, changes: &str, filter: &str) -> String {
        let table = self.dialect.by_key(table);
        format!("UPDATE {table} SET {changes} WHERE {filter}")
    }

    /// Deletes rows that are found by their primary key.
    pub(super) fn delete(self, table: &str, filter: &str) -> String {
        // MySQL takes the choice of an index only in this form of the statement.
        let target = match self.dialect {
            Dialect::MySql => table,
            Dialect::Postgres => "",
        };
        let table = self.dialect.by_key(table);
        format!("DELETE {target} FROM {table} WHERE {filter}")
    }

    /// Removes the places of the owners that got their lock, and so have a row in this `table`.
    pub(super) fn leave_if_granted(self, ids: &[&RowId], table: &str) -> String {
        format!(
            "{} AND EXISTS (SELECT 1 FROM {table} l \
             WHERE l.name=lock_waiters.name AND l.owner=lock_waiters.owner)",
            self.leave(ids)
        )
    }

    /// The first live places in each queue, `most` at most: the name, the owner, and when it joined.
    pub(super) fn fronts(self, names: &BTreeSet<&Name>, most: usize) -> String {
        let (hex, now) = (self.dialect.hex_name(), self.dialect.now());
        let head = |name: &str| {
            format!(
                "(SELECT {hex},owner,joined_at FROM lock_waiters \
                 WHERE name={name} AND expires_at>{now} ORDER BY joined_at,owner LIMIT {most})"
            )
        };
        let names = names.iter().map(|name| self.dialect.literal(name));
        match self.dialect {
            Dialect::MySql => join(names.map(|name| head(&name)), " UNION ALL "),
            Dialect::Postgres => {
                let (names, head) = (commas(names), head("queue"));
                format!("SELECT head.* FROM unnest(ARRAY[{names}]) queue,LATERAL {head} head")
            }
        }
    }

    /// Changes the leases that match, of which there are `rows` at most.
    pub(super) fn update_leases(self, changes: &str, rows: usize, filter: String) -> String {
        let filter = self.dialect.in_order("lock_leases", "name", rows, filter);
        let primary = self.dialect.on_primary();
        self.update("lock_leases", changes, &format!("{primary} AND {filter}"))
    }

    /// The filter for a statement that changes these owners' places.
    fn places(self, ids: &[&RowId]) -> String {
        let (dialect, filter) = (self.dialect, self.places_of(ids));
        let filter = dialect.in_order("lock_waiters", "name,owner", ids.len(), filter);
        format!("{} AND {filter}", dialect.on_primary())
    }

    /// The condition that a row of `lock_waiters` or `lock_holders` is one of these owners'. It pairs
    /// each name with its own owners. With two lists, the server would look up every combination.
    pub(super) fn places_of(self, ids: &[&RowId]) -> String {
        let queue = |(name, ids): (&Name, Vec<&RowId>)| {
            let owners = commas(ids.iter().map(|id| self.owner(id)));
            format!("name={} AND owner IN ({owners})", self.name(name))
        };
        let queues = group_by(ids.iter().copied(), |id| &id.name).into_iter();
        format!("({}) AND format=1", join(queues.map(queue), " OR "))
    }

    /// The condition that the column `name` is one of these.
    pub(super) fn among(self, names: &BTreeSet<&Name>) -> String {
        let names = commas(names.iter().map(|name| self.name(name)));
        format!("name IN ({names})")
    }

    pub(super) fn name(self, name: &Name) -> String {
        if self.is_bound {
            return "$1".to_owned();
        }
        self.dialect.literal(name)
    }

    pub(super) fn owner(self, id: &RowId) -> String {
        if self.is_bound {
            return "$2".to_owned();
        }
        format!("'{}'", id.owner)
    }

    fn after(self, lease: Duration) -> String {
        format!("{}+{}", self.dialect.now(), micros(lease))
    }
}

pub(super) fn names_of<'a>(ids: &[&'a RowId]) -> BTreeSet<&'a Name> {
    ids.iter().map(|id| &id.name).collect()
}

/// Groups items by a key, and keeps their order within each group.
pub(super) fn group_by<K: Ord, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

/// An expression that gives each owner's row its own value.
pub(super) fn per_owner<'a, T: Display + PartialEq>(
    values: impl Iterator<Item = (&'a RowId, T)>,
) -> String {
    let values: Vec<_> = values.collect();
    if let Some((_, first)) = values.first()
        && values.iter().all(|(_, value)| value == first)
    {
        return first.to_string();
    }
    let cases = values.iter();
    let cases = cases.map(|(id, value)| format!(" WHEN '{}' THEN {value}", id.owner));
    format!("CASE owner{} END", cases.collect::<String>())
}

/// A sum of tokens that can't overflow. If one damaged row had a token near 2⁶³, a plain sum would
/// fail the statement for all the keys of its batch. The `0.0` makes the sum a decimal. The cap is far
/// above 53 bits, so the damaged key's own grants still fail.
pub(super) fn capped_sum(first: &str, second: &str) -> String {
    format!("LEAST({first}+0.0+{second},{})", 1_i64 << 62)
}

/// Rounds up, so that no lease is shorter than was asked.
pub(super) fn micros(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1000)
}
