//! `?accept=`: going on with a server that the client would refuse as unsafe.

use super::{StoreUrl, UrlError};

/// A state of a server that can give one lock to two holders, and that the client can't make safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "redis", feature = "mysql")), allow(dead_code))]
pub(crate) enum Risk {
    /// Redis may evict any key.
    Eviction,
    /// A MySQL server that takes writes is also a replica.
    Replica,
    /// MySQL's semi-synchronous replication has timed out.
    AsyncFallback,
}

impl Risk {
    fn word(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::Replica => "replica",
            Self::AsyncFallback => "async_fallback",
        }
    }

    /// Ends a message that has given the cause and the server's fix.
    pub(crate) fn or_accept(self, cause_and_fix: &str) -> String {
        let word = self.word();
        format!("{cause_and_fix}, or add `accept={word}` to the URL to go on at that risk")
    }
}

impl StoreUrl {
    /// Whether `accept` lists each of the risks that this store can have. It may list no other.
    pub(crate) fn accepts<const N: usize>(&self, risks: [Risk; N]) -> Result<[bool; N], UrlError> {
        let known = risks.map(Risk::word);
        let listed = self.parameter("accept").unwrap_or_default().split(',');
        let listed: Vec<_> = listed
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .collect();
        if listed.iter().all(|word| known.contains(word)) {
            return Ok(known.map(|word| listed.contains(&word)));
        }
        let (scheme, known) = (&self.scheme, known.join("`, `"));
        Err(UrlError::new(format!(
            "`accept` is a list with commas, and {scheme}:// knows only `{known}` in it"
        )))
    }
}
