//! The names of the keys and channels that a client uses.
//!
//! Helper keys have the byte 0xFF after the prefix. No UTF-8 text has it, so no user's key can name
//! one. A hash tag puts each in the cluster slot of its lock, whatever braces the lock's key has.

use std::sync::{Arc, LazyLock};

use crate::contract::StoreError;

pub(super) const SLOTS: u16 = 16_384;

/// For each slot, the smallest number whose decimal digits hash to it.
static TAGS: LazyLock<Box<[u32]>> = LazyLock::new(|| {
    let mut tags = vec![None; SLOTS.into()];
    // The CRC is linear, so one hash serves ten numbers. This runs on the background thread.
    let last_digits = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].map(|digit| slot_of(&[digit]));
    let (mut missing, mut number, mut tens) = (tags.len(), 0, 0);
    while missing > 0 {
        let digit = number as usize % 10;
        if digit == 0 {
            tens = slot_of(itoa::Buffer::new().format(number).as_bytes());
        }
        if let tag @ None = &mut tags[usize::from(tens ^ last_digits[digit])] {
            *tag = Some(number);
            missing -= 1;
        }
        number += 1;
    }
    tags.into_iter().flatten().collect()
});

/// The cluster slot of a whole Redis key.
fn slot_of(name: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(name).unwrap_or(name)) % SLOTS
}

fn hash_tag(name: &[u8]) -> Option<&[u8]> {
    let rest = &name[name.iter().position(|byte| *byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
}

/// Builds the names under one prefix.
#[derive(Clone)]
pub(super) struct Names(pub Arc<str>);

impl Names {
    /// A stray `{` in the prefix would capture the hash tags of the helper keys.
    pub(super) fn check_prefix(prefix: &str) -> Result<(), StoreError> {
        if prefix.contains('{') && hash_tag(prefix.as_bytes()).is_none() {
            return Err(StoreError::config(
                "on Redis, the first `{` in a prefix must open a whole hash tag, as in `{shop}:`",
            ));
        }
        Ok(())
    }

    fn join(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut name = Vec::with_capacity(128);
        name.extend_from_slice(self.0.as_bytes());
        parts.iter().for_each(|part| name.extend_from_slice(part));
        name
    }

    fn helper(&self, slot: u16, kind: &[u8], key: &str) -> Vec<u8> {
        let mut tag = itoa::Buffer::new();
        let tag = tag.format(TAGS[usize::from(slot)]).as_bytes();
        self.join(&[b"\xff{", tag, b"}", kind, key.as_bytes()])
    }

    pub(super) fn lock(&self, key: &str) -> Vec<u8> {
        self.join(&[key.as_bytes()])
    }

    pub(super) fn slot(&self, key: &str) -> u16 {
        slot_of(&self.lock(key))
    }

    pub(super) fn queue(&self, key: &str) -> Vec<u8> {
        let slot = self.slot(key);
        self.helper(slot, b"q1:", key)
    }

    /// A helper key of which there is one for each slot, or else one for a whole server.
    fn common(&self, slot: Option<u16>, kind: &[u8]) -> Vec<u8> {
        match slot {
            Some(slot) => self.helper(slot, kind, ""),
            None => self.join(&[b"\xff", kind]),
        }
    }

    /// The last token.
    pub(super) fn counter(&self, slot: Option<u16>) -> Vec<u8> {
        self.common(slot, b"t1")
    }

    /// The records of the holders, which `records.lua` describes.
    pub(super) fn records(&self, slot: Option<u16>) -> Vec<u8> {
        self.common(slot, b"r1")
    }

    /// The score by which those records name a lock: minus one more than the first 48 bits of the
    /// SHA-1 of its name. Two locks with one score can at worst wait for each other.
    pub(super) fn score(&self, key: &str) -> i64 {
        let hash = sha1_smol::Sha1::from(self.lock(key)).digest().bytes();
        let append = |number: i64, byte: &u8| number << 8 | i64::from(*byte);
        -1 - hash[..6].iter().fold(0, append)
    }

    /// When the server was first seen, which `survey.lua` describes.
    pub(super) fn stamp(&self, slot: Option<u16>) -> Vec<u8> {
        self.common(slot, b"s1")
    }

    /// A key of this slot that is never written.
    pub(super) fn absent(&self, slot: u16) -> Vec<u8> {
        self.helper(slot, b"none", "")
    }

    /// A key for trying out commands, and its slot: `near`, unless the prefix has a hash tag.
    pub(super) fn probe(&self, near: u16) -> (Vec<u8>, u16) {
        let name = self.helper(near, b"probe", "");
        (name.clone(), slot_of(&name))
    }

    /// A client's id after this names its wake-up channel.
    pub(super) fn channels(&self) -> Vec<u8> {
        self.join(&[b"wake:"])
    }

    /// The `SCAN` pattern for the locks whose keys start with `start`.
    pub(super) fn pattern(&self, start: &str) -> Vec<u8> {
        let escaped = self.lock(start).into_iter().flat_map(|byte| [b'\\', byte]);
        escaped.chain([b'*']).collect()
    }

    /// The user's key, if `name` is that of a lock.
    pub(super) fn key_in<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name).ok()?.strip_prefix(&*self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_tag_is_the_smallest_number_in_its_slot() {
        let mut smallest = vec![u32::MAX; SLOTS.into()];
        for number in (0..200_000_u32).rev() {
            smallest[usize::from(slot_of(number.to_string().as_bytes()))] = number;
        }
        assert_eq!(**TAGS, *smallest);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn helper_keys_share_the_slot_of_their_lock(prefix in "[{}a]{0,4}", key in "[{}aé]{1,6}") {
            prop_assume!(Names::check_prefix(&prefix).is_ok());
            let names = Names(prefix.into());
            let slot = names.slot(&key);
            prop_assert_eq!(slot_of(&names.queue(&key)), slot);
            prop_assert_eq!(slot_of(&names.counter(Some(slot))), slot);
            let queue = names.queue(&key);
            prop_assert_eq!(names.key_in(&queue), None);
        }
    }
}
