//! Listing held locks, a page at a time.

use super::LockClient;
use crate::error::LockError;
use crate::info::LockInfo;
use crate::key::Key;

/// A listing of held locks, made by [`LockClient::list`].
///
/// Each page is a small request, so a long listing never blocks the server. It is no snapshot: a
/// lock that is held throughout appears at least once, and the order is the store's.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let client = lock_runtime::LockClient::connect("memory://").await?;
/// let mut pages = client.list("order:");
/// while let Some(page) = pages.next_page().await? {
///     for lock in page {
///         println!("{:?} is held by {:?}", lock.key(), lock.holder());
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a listing reads nothing until `next_page` is awaited"]
pub struct LockPages {
    client: LockClient,
    prefix: Result<String, LockError>,
    next: NextPage,
}

#[derive(Debug)]
enum NextPage {
    First,
    After(String),
    End,
}

impl LockClient {
    /// The held locks whose keys start with `prefix`, which is plain text and may be empty.
    pub fn list(&self, prefix: impl Into<String>) -> LockPages {
        let prefix = prefix.into();
        LockPages {
            client: self.clone(),
            prefix: Key::check_prefix(&prefix).map(|()| prefix),
            next: NextPage::First,
        }
    }
}

impl LockPages {
    /// The next page, which is never empty, or `None` at the end.
    ///
    /// # Errors
    ///
    /// `Unavailable`, `Closed`, or `Config` for a missing right. The same page can be tried again.
    /// It is `InvalidKey` if the prefix is longer than a key can be.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, no lock is skipped: the next call asks for the same page again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<LockInfo>>, LockError> {
        loop {
            let cursor = match &self.next {
                NextPage::First => None,
                NextPage::After(cursor) => Some(cursor.clone()),
                NextPage::End => return Ok(None),
            };
            let (engine, prefix) = (&self.client.0.engine, self.prefix.clone()?);
            let page =
                engine.ask(|store| async move { store.list(&prefix, cursor.as_deref()).await });
            let mut page = page.await?;
            for lock in &mut page.locks {
                engine.settings.token_offset.apply_to(lock)?;
            }
            self.next = page.next.map_or(NextPage::End, NextPage::After);
            if !page.locks.is_empty() {
                return Ok(Some(page.locks));
            }
        }
    }
}
