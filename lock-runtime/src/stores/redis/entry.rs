//! The entries of a lock, as the scripts report them: `dl1:<state>:<owner>:<token>:<holder>`.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::contract::Taken;
use crate::contract::suffix::{self, Suffix, VALUE};
use crate::info::{Holder, HolderInfo, LockInfo};
use crate::mode::Mode;

/// What is escaped in a leader's value, which is part of its owner's id.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// The suffix of an owner's id.
pub(super) fn suffix(mode: Mode, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("{VALUE}{}", utf8_percent_encode(value, ESCAPED)),
        None => Suffix(mode).to_string(),
    }
}

/// What a server said about a lock that is not free.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TakenLock {
    /// In a refusal, until the first of its entries ends. For an operator, until the last does.
    pub lease_left: Option<Duration>,
    /// By their owners' ids, without the suffixes. A refusal names only a lone holder.
    pub holders: BTreeMap<String, HolderInfo>,
    pub waiters: Option<usize>,
    /// The owner's id, if the lock is only reserved for it. That owner may never take it.
    pub reserved_for: Option<String>,
    /// The owner that asked had no place in the queue, and has been given one.
    pub gave_new_place: bool,
    /// In microseconds. Only `Reserve` learns it.
    pub server_time: u64,
}

impl TakenLock {
    /// Each line of `text` is the number of waiters, or an entry that may end in its time left.
    pub(super) fn read(millis_left: Option<u64>, text: &str, server_time: u64) -> Self {
        let mut lock = Self {
            lease_left: millis_left.map(Duration::from_millis),
            server_time,
            ..Self::default()
        };
        for line in text.lines() {
            let (entry, left) = line.rsplit_once(' ').unwrap_or((line, ""));
            match entry.splitn(5, ':').collect::<Vec<_>>()[..] {
                [_, "r", owner, ..] => lock.reserved_for = Some(owner.to_owned()),
                [_, _, owner, token, process] => {
                    let id = suffix::split(owner).0.to_owned();
                    let holder = holder(owner, token, process, left);
                    lock.holders.extend(holder.map(|holder| (id, holder)));
                }
                _ => lock.waiters = lock.waiters.or(line.parse().ok()),
            }
        }
        lock
    }

    pub(super) fn refusal(&self, pushed: bool, poll: Duration) -> Taken {
        let expiry = self.lease_left.map(|left| left + Duration::from_millis(1));
        Taken {
            holder: self
                .holders
                .values()
                .find_map(|holder| holder.process.clone()),
            pushed,
            ask_after: Duration::ZERO,
            ask_within: expiry.map_or(poll, |expiry| expiry.min(poll)),
        }
    }

    pub(super) fn info(&self, key: &str) -> LockInfo {
        let holders = self.holders.values().cloned().collect();
        let mut info = LockInfo::new(key, holders, self.waiters);
        info.lease_left = self.lease_left;
        info
    }
}

fn holder(owner: &str, token: &str, process: &str, millis_left: &str) -> Option<HolderInfo> {
    let value = suffix::split(owner).1.strip_prefix(VALUE);
    Some(HolderInfo {
        process: Some(Holder::parse(process)?.with_owner(owner)),
        token: Some(token.parse().ok()?),
        lease_left: millis_left.parse().ok().map(Duration::from_millis),
        mode: suffix::mode(owner),
        value: value.map(|value| percent_decode_str(value).decode_utf8_lossy().into()),
    })
}
