//! Where the keys are: `<prefix><escaped key>/<entry>`.

use etcd_client::{GetOptions, KeyValue, SortOrder, SortTarget};

use crate::contract::Context;
use crate::info::{Holder, HolderInfo};
use crate::mode::Mode;
use crate::stores::queue::{Listed, Older, Position, format};

/// What all entries of a key's queue start with, and no other key's.
pub(super) fn queue(context: &Context, key: &str) -> String {
    format!("{}{}/", context.prefix, format::escape(key))
}

/// The key in whose queue an entry is.
pub(super) fn key(context: &Context, entry: &[u8]) -> Option<String> {
    let rest = entry.strip_prefix(context.prefix.as_bytes())?;
    let end = rest.iter().position(|byte| *byte == b'/')?;
    format::unescape(str::from_utf8(&rest[..end]).ok()?).filter(|key| !key.is_empty())
}

/// The first and the end of the range of all etcd keys that start with `text`.
pub(super) fn range(text: &str) -> (Vec<u8>, Vec<u8>) {
    let mut end = text.as_bytes().to_vec();
    match end.last_mut() {
        // UTF-8 has no byte 0xff.
        Some(last) => *last += 1,
        // To etcd this means all keys.
        None => return (vec![0], vec![0]),
    }
    (text.into(), end)
}

/// The mode of an entry of this queue, if its name is in our format.
fn own_mode(queue: &str, entry: &KeyValue) -> Option<Mode> {
    match format::entry_mode(entry.key_str().ok()?.strip_prefix(queue)?)? {
        Mode::Exclusive if format::is_downgraded(entry.value()) => Some(Mode::Shared),
        mode => Some(mode),
    }
}

/// The process behind an entry of this queue, if the entry is in our format.
pub(super) fn holder(queue: &str, entry: &KeyValue) -> Option<Holder> {
    let (_kind, owner) = entry.key_str().ok()?.strip_prefix(queue)?.split_once('-')?;
    own_mode(queue, entry).and_then(|_| Some(format::holder(entry.value())?.with_owner(owner)))
}

/// Describes an entry that holds the lock, if it is in our format.
pub(super) fn holder_info(queue: &str, entry: &KeyValue) -> Option<HolderInfo> {
    format::holder_info(own_mode(queue, entry)?, entry.value(), position(entry))
}

pub(super) fn listing(queue: &str, entries: &[KeyValue]) -> Vec<Listed> {
    let listed = |entry: &KeyValue| Listed {
        entry: Older {
            name: entry.key().to_vec(),
            seen_at: Some(position(entry)),
        },
        mode: own_mode(queue, entry).unwrap_or(Mode::Exclusive),
    };
    entries.iter().map(listed).collect()
}

pub(super) fn position(entry: &KeyValue) -> Position {
    Position(entry.create_revision())
}

/// Reads the oldest entries, the holder's first. etcd orders keys by name, so it reads the whole queue
/// for this, however small the count.
pub(super) fn oldest(count: i64) -> GetOptions {
    let some = GetOptions::new().with_prefix().with_limit(count);
    some.with_sort(SortTarget::Create, SortOrder::Ascend)
}

/// As [`oldest`], from the other end of the queue. Without a count, it reads [`all`].
pub(super) fn newest(count: Option<usize>) -> GetOptions {
    let some = |count| oldest(count as i64).with_sort(SortTarget::Create, SortOrder::Descend);
    count.map_or_else(all, some)
}

/// Reads every entry, the oldest first.
pub(super) fn all() -> GetOptions {
    // To etcd a limit of 0 means none.
    oldest(0)
}
