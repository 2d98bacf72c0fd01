//! Where the SQL of the two databases differs.

use super::name::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// MySQL and MariaDB.
    MySql,
    Postgres,
}

impl Dialect {
    /// The database's clock, in microseconds since 1970.
    ///
    /// The server reads it after the request has arrived, so a new lease never ends sooner than its
    /// holder thinks. And it reads it before any wait for a row, so no lease seems to expire early.
    pub(super) fn now(self) -> &'static str {
        match self {
            Self::MySql => "TIMESTAMPDIFF(MICROSECOND,'1970-01-01',UTC_TIMESTAMP(6))",
            Self::Postgres => "(date_part('epoch',statement_timestamp())*1000000::float8)::int8",
        }
    }

    /// A condition that is true on a primary server, and fails its statement on any other. As a
    /// number it is 1.
    ///
    /// MySQL lets a privileged user write in spite of `read_only`, which `super_read_only` also
    /// turns on. It has no function that raises an error, so this adds the setting to the largest
    /// integer, which overflows if it is on. A change of `read_only` waits for running writes, so
    /// the check and the write are atomic.
    ///
    /// PostgreSQL's standbys refuse every write by themselves.
    pub(super) fn on_primary(self) -> &'static str {
        match self {
            Self::MySql => "(~0+(CONCAT(@@global.read_only) NOT IN ('0','OFF'))>0)",
            Self::Postgres => "TRUE",
        }
    }

    /// The value of `format` for a new row. It checks that the server is
    /// [the primary](Self::on_primary).
    pub(super) fn format_of_new_row(self) -> &'static str {
        match self {
            Self::MySql => self.on_primary(),
            Self::Postgres => "1",
        }
    }

    pub(super) fn literal(self, name: &Name) -> String {
        match self {
            Self::MySql => ["X'", name.hex(), "'"].concat(),
            Self::Postgres => [r"E'\\x", name.hex(), "'::bytea"].concat(),
        }
    }

    /// A column of bytes, as [`Name::from_hex`] reads it.
    pub(super) fn hex(self, column: &str) -> String {
        match self {
            Self::MySql => format!("HEX({column})"),
            Self::Postgres => format!("encode({column},'hex')"),
        }
    }

    pub(super) fn hex_name(self) -> String {
        self.hex("name")
    }

    /// What follows an `INSERT` to make it update a row that exists. Assignments come next.
    pub(super) fn on_conflict(self, primary_key: &str) -> String {
        match self {
            Self::MySql => "ON DUPLICATE KEY UPDATE".to_owned(),
            Self::Postgres => format!("ON CONFLICT ({primary_key}) DO UPDATE SET"),
        }
    }

    /// In such an assignment, the value that the `INSERT` offered.
    pub(super) fn offered(self, column: &str) -> String {
        match self {
            Self::MySql => format!("VALUES({column})"),
            Self::Postgres => format!("excluded.{column}"),
        }
    }

    /// Rewrites a `filter` so that it locks its rows in the order of the primary key. Otherwise a batch
    /// for `a, b` and one for `b, a` could deadlock. InnoDB keeps that order by itself, and a filter
    /// that matches just one row needs none.
    pub(super) fn in_order(self, table: &str, key: &str, rows: usize, filter: String) -> String {
        if self == Self::MySql || rows == 1 {
            return filter;
        }
        format!("({key}) IN (SELECT {key} FROM {table} WHERE {filter} ORDER BY {key} FOR UPDATE)")
    }

    /// A table, for a statement that must look its rows up by the primary key. If MySQL chose to scan
    /// a small table, it would wait for rows that the statement does not concern.
    pub(super) fn by_key(self, table: &str) -> String {
        match self {
            Self::MySql => format!("{table} FORCE INDEX (PRIMARY)"),
            Self::Postgres => table.to_owned(),
        }
    }

    /// Makes an inner query lock its rows, and leave out those that another transaction has locked.
    pub(super) fn skip_locked(self, select: &str) -> String {
        match self {
            // Without a LIMIT, MySQL may merge this into the outer query, and lose the SKIP LOCKED.
            Self::MySql => format!("{select} LIMIT 1000000 FOR UPDATE SKIP LOCKED"),
            Self::Postgres => format!("{select} FOR UPDATE SKIP LOCKED"),
        }
    }

    /// Deletes the rows that match and that nobody has locked. It never waits for one row while it
    /// holds others.
    pub(super) fn delete_unlocked(self, table: &str, key: &[&str], filter: &str) -> String {
        let columns = key.join(",");
        let primary = self.on_primary();
        let rows = format!("SELECT {columns} FROM {table} WHERE {primary} AND {filter}");
        let rows = self.skip_locked(&rows);
        match self {
            Self::MySql => {
                let same: Vec<_> = key.iter().map(|c| format!("r.{c}=free.{c}")).collect();
                format!(
                    "DELETE r FROM ({rows}) free \
                     STRAIGHT_JOIN {table} r FORCE INDEX (PRIMARY) ON {}",
                    same.join(" AND ")
                )
            }
            Self::Postgres => {
                format!("DELETE FROM {table} WHERE ({columns}) IN ({rows})")
            }
        }
    }
}

pub(super) fn commas(items: impl IntoIterator<Item = String>) -> String {
    join(items, ",")
}

pub(super) fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}
