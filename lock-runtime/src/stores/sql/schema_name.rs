//! The name of a PostgreSQL schema.

use std::fmt;

use crate::connect::url::{StoreUrl, UrlError};

/// A schema's exact name. It displays as a quoted identifier, in which no character is SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SchemaName(String);

impl SchemaName {
    /// PostgreSQL would cut a longer name short.
    const MAX_BYTES: usize = 63;

    /// The value of `?schema=`, if the URL has one.
    pub(super) fn in_url(url: &StoreUrl) -> Result<Option<Self>, UrlError> {
        let Some(name) = url.parameter("schema") else {
            return Ok(None);
        };
        if !(1..=Self::MAX_BYTES).contains(&name.len()) || name.contains('\0') {
            return Err(UrlError::new(
                "`schema` must be a name of 1 to 63 bytes, without %00",
            ));
        }
        // Even in quotes, `$user` and `pg_temp` mean another schema for each role or connection.
        if name == "$user" || name.starts_with("pg_") {
            return Err(UrlError::new(
                "`schema` can't be `$user` or start with `pg_`: name one that all clients share",
            ));
        }
        Ok(Some(Self(name.to_owned())))
    }

    /// A name that the server's catalog gave.
    pub(super) fn from_catalog(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}
