//! The tables, from which both the DDL and the check of their shape come.

use crate::stores::sql::dialect::{Dialect, commas};

#[derive(Clone, Copy)]
pub(crate) struct TableSpec {
    pub(super) name: &'static str,
    pub(super) columns: &'static [(&'static str, Type)],
    pub(super) primary_key: &'static [&'static str],
    /// The name and the columns of an index that only saves time. A table may lack it.
    index: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    /// A prefix and a key.
    Name,
    Owner,
    Holder,
    /// A leader's value.
    Value,
    Small,
    Number,
}

pub(crate) const LEASE_MODE: &[TableSpec] = &[
    TableSpec {
        name: "lock_leases",
        columns: &[
            ("name", Type::Name),
            ("format", Type::Small),
            ("owner", Type::Owner),
            ("holder", Type::Holder),
            ("token", Type::Number),
            ("tokens", Type::Number),
            ("expires_at", Type::Number),
            ("queued_until", Type::Number),
        ],
        primary_key: &["name"],
        index: None,
    },
    TableSpec {
        name: "lock_waiters",
        columns: &[
            ("name", Type::Name),
            ("owner", Type::Owner),
            ("format", Type::Small),
            ("joined_at", Type::Number),
            ("expires_at", Type::Number),
        ],
        primary_key: &["name", "owner"],
        // Without it, each hand-off sorts the whole queue to find its head.
        index: Some(("lock_waiters_order", "name, joined_at, owner")),
    },
    TableSpec {
        name: "lock_sweeps",
        columns: &[
            ("format", Type::Small),
            ("token_floor", Type::Number),
            ("swept_at", Type::Number),
        ],
        primary_key: &["format"],
        index: None,
    },
];

/// The further table for shared and limited holders, and for leaders with a value.
pub(crate) const HOLDERS: &[TableSpec] = &[TableSpec {
    name: "lock_holders",
    columns: &[
        ("name", Type::Name),
        ("owner", Type::Owner),
        ("format", Type::Small),
        ("holder", Type::Holder),
        ("token", Type::Number),
        ("weight", Type::Number),
        ("weight_limit", Type::Number),
        ("kept", Type::Small),
        ("expires_at", Type::Number),
        ("leader_value", Type::Value),
    ],
    primary_key: &["name", "owner"],
    index: None,
}];

/// The further table for row mode.
pub(crate) const ROW_MODE: &[TableSpec] = &[TableSpec {
    name: "lock_rows",
    columns: &[("name", Type::Name), ("format", Type::Small)],
    primary_key: &["name"],
    index: None,
}];

impl Type {
    /// As the catalog spells it.
    pub(super) fn spelling(self, dialect: Dialect) -> &'static str {
        match (self, dialect) {
            (Self::Name, Dialect::MySql) => "varbinary(1152)",
            (Self::Value, Dialect::MySql) => "varbinary(1024)",
            (Self::Name | Self::Value, Dialect::Postgres) => "bytea",
            (Self::Owner, Dialect::MySql) => "varbinary(64)",
            (Self::Holder, Dialect::MySql) => "varbinary(160)",
            (Self::Owner | Self::Holder, Dialect::Postgres) => "text",
            (Self::Small, _) => "smallint",
            (Self::Number, _) => "bigint",
        }
    }
}

impl TableSpec {
    pub(super) fn ddl(&self, dialect: Dialect) -> String {
        self.statements(dialect).join("; ")
    }

    pub(super) fn statements(&self, dialect: Dialect) -> Vec<String> {
        let columns = commas(self.columns.iter().map(|(name, kind)| {
            let collation = match (kind, dialect) {
                (Type::Owner, Dialect::Postgres) => r#" COLLATE "C""#,
                _ => "",
            };
            format!(" {name} {}{collation} NOT NULL", kind.spelling(dialect))
        }));
        let options = match dialect {
            Dialect::MySql => " ENGINE=InnoDB ROW_FORMAT=DYNAMIC",
            Dialect::Postgres => "",
        };
        let (name, key) = (self.name, self.primary_key.join(", "));
        let create = |index: &str| {
            format!(
                "CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY ({key}){index} ){options}"
            )
        };
        match (self.index, dialect) {
            (None, _) => vec![create("")],
            (Some((index, on)), Dialect::MySql) => vec![create(&format!(", KEY {index} ({on})"))],
            (Some((index, on)), Dialect::Postgres) => {
                vec![
                    create(""),
                    format!("CREATE INDEX IF NOT EXISTS {index} ON {name} ({on})"),
                ]
            }
        }
    }
}
