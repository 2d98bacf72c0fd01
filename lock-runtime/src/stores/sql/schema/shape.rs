//! Whether a table that exists is one that we can lock in.

use super::tables::TableSpec;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::Row;

/// The rows that the three [`queries`] selected.
type Shape<'a> = [&'a [Row]; 3];

/// The queries for the catalog's description of a table. They select:
///
/// 1. Each column's name and type, and `1` if an `INSERT` must give it a value.
/// 2. The columns of each unique index, with commas between them.
/// 3. The engine, or the kind of relation.
pub(super) fn queries(dialect: Dialect, table: &TableSpec) -> [String; 3] {
    let name = table.name;
    match dialect {
        Dialect::MySql => {
            let this = format!("WHERE table_schema=DATABASE() AND table_name='{name}'");
            [
                format!(
                    "SELECT LOWER(column_name),\
                     IF(column_type LIKE '%int(%)',data_type,column_type),\
                     is_nullable='NO' AND column_default IS NULL AND extra='' \
                     FROM information_schema.columns {this}"
                ),
                format!(
                    "SELECT GROUP_CONCAT(LOWER(column_name),\
                     IFNULL(CONCAT('(',sub_part,')'),'') ORDER BY seq_in_index) \
                     FROM information_schema.statistics {this} AND non_unique=0 \
                     GROUP BY index_name"
                ),
                format!("SELECT engine FROM information_schema.tables {this}"),
            ]
        }
        Dialect::Postgres => {
            let this = format!("to_regclass('{name}')");
            [
                format!(
                    "SELECT attname,format_type(atttypid,atttypmod),\
                     (attnotnull AND NOT atthasdef AND attidentity='')::int FROM pg_attribute \
                     WHERE attrelid={this} AND attnum>0 AND NOT attisdropped"
                ),
                format!(
                    "SELECT (SELECT string_agg(pg_get_indexdef(indexrelid,n,true),',' \
                     ORDER BY n) FROM generate_series(1,indnkeyatts) n) FROM pg_index \
                     WHERE indrelid={this} AND indisunique"
                ),
                format!("SELECT relpersistence FROM pg_class WHERE oid={this}"),
            ]
        }
    }
}

/// Whether all three queries saw the table. Another process may make it between two of them.
pub(super) fn exists([columns, _, storage]: Shape) -> bool {
    !columns.is_empty() && !storage.is_empty()
}

/// The first thing that is wrong. It completes "the table …".
pub(super) fn flaw(
    [columns, keys, storage]: Shape,
    dialect: Dialect,
    table: &TableSpec,
) -> Option<String> {
    for (name, kind) in table.columns {
        let wanted = kind.spelling(dialect);
        let found = columns.iter().find(|column| column.text(0) == *name);
        match found.map(|column| column.text(1)) {
            None => return Some(format!("has no column `{name}`")),
            Some(found) if found != wanted => {
                return Some(format!("has `{name}` as {found}, not {wanted}"));
            }
            Some(_) => {}
        }
    }
    let ours: Vec<_> = table.columns.iter().map(|(name, _)| *name).collect();
    let mut required = columns.iter().filter(|column| column.text(2) == "1");
    if let Some(extra) = required.find(|column| !ours.contains(&column.text(0))) {
        let name = extra.text(0).escape_debug();
        return Some(format!("has an extra column `{name}` without a default"));
    }
    let key = table.primary_key.join(",");
    if keys.is_empty() || keys.iter().any(|found| found.text(0) != key) {
        return Some(format!("must have ({key}) as its only unique key"));
    }
    match (dialect, storage.first()?.text(0)) {
        (Dialect::MySql, "InnoDB") | (Dialect::Postgres, "p") => None,
        (Dialect::MySql, _) => Some("is not an InnoDB table".to_owned()),
        (Dialect::Postgres, _) => Some("is unlogged, so a crash would empty it".to_owned()),
    }
}
