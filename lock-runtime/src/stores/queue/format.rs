//! The names of keys and entries. These are stored, so they never change.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::backend::Position;
use crate::contract::suffix::{self, Suffix};
use crate::contract::{Context, Owner};
use crate::info::{Holder, HolderInfo};
use crate::mode::Mode;

/// An exclusive entry, in version 1 of the format.
const EXCLUSIVE: &str = "x1-";
/// An entry whose owner ends in the suffix of its mode.
const WITH_MODE: &str = "m1-";

/// In an entry's data, these can follow the holder, on a second line.
const DOWNGRADED: &str = "shared";
const VALUE: &str = "value=";

/// Bytes outside ASCII are escaped as well.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/');

/// Makes any text one segment of a path. The start of a text gives the start of its segment.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The text that [`escape`] turns into exactly this segment.
pub(crate) fn unescape(segment: &str) -> Option<String> {
    let text = percent_decode_str(segment).decode_utf8().ok()?;
    (escape(&text) == segment).then(|| text.into_owned())
}

/// The name of an owner's entry.
pub(crate) fn entry(context: &Context, owner: Owner, mode: Mode) -> String {
    let kind = if mode.is_exclusive() {
        EXCLUSIVE
    } else {
        WITH_MODE
    };
    format!("{kind}{}{}", context.owner_id(owner), Suffix(mode))
}

/// The mode in a name that [`entry`] could have given, to any client.
pub(crate) fn entry_mode(name: &str) -> Option<Mode> {
    let (id, mode) = match name.strip_prefix(WITH_MODE) {
        Some(id) => (
            suffix::split(id).0,
            Some(suffix::mode(id)).filter(|mode| !mode.is_exclusive())?,
        ),
        None => (name.strip_prefix(EXCLUSIVE)?, Mode::Exclusive),
    };
    let (client, number) = id.split_once('-')?;
    let is_owner = client.len() == 32
        && client.bytes().all(|byte| byte.is_ascii_hexdigit())
        && !number.is_empty()
        && number.bytes().all(|byte| byte.is_ascii_digit());
    is_owner.then_some(mode)
}

/// The data of a new entry.
pub(crate) fn data(holder: &Holder, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("{holder}\n{VALUE}{value}"),
        None => holder.to_string(),
    }
}

/// The data of an exclusive entry that has become a shared one. Its name and position stay.
pub(crate) fn downgraded_data(holder: &Holder) -> String {
    format!("{holder}\n{DOWNGRADED}")
}

fn lines(data: &[u8]) -> (&str, &str) {
    let text = str::from_utf8(data).unwrap_or_default();
    text.split_once('\n').unwrap_or((text, ""))
}

pub(crate) fn is_downgraded(data: &[u8]) -> bool {
    lines(data).1 == DOWNGRADED
}

/// The process in an entry's data.
pub(crate) fn holder(data: &[u8]) -> Option<Holder> {
    Holder::parse(lines(data).0)
}

/// Describes an entry that holds the lock, unless its data is in an unknown format.
pub(crate) fn holder_info(mode: Mode, data: &[u8], position: Position) -> Option<HolderInfo> {
    Some(HolderInfo {
        process: Some(holder(data)?),
        token: position.token(),
        lease_left: None,
        mode,
        value: lines(data).1.strip_prefix(VALUE).map(Into::into),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_is_one_plain_segment(start in "(?s).{0,20}", rest in "[/%. \0a-f0-9é]{0,20}") {
            let text = format!("{start}{rest}");
            let segment = escape(&text);
            prop_assert!(segment.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
            prop_assert!(segment.starts_with(&escape(&start)));
            prop_assert_eq!(unescape(&segment), Some(text));
        }
    }

    #[test]
    fn a_key_has_one_spelling() {
        for other in ["%61", "%2f", "a b", "%", "%FF", "é"] {
            assert_eq!(unescape(other), None, "{other}");
        }
    }

    #[test]
    fn other_kinds_and_versions_of_entry_are_not_recognised() {
        let (context, _) = Context::new("", Duration::from_secs(1));
        for mode in [Mode::Exclusive, Mode::Shared, Mode::limited(5, 2).unwrap()] {
            assert_eq!(entry_mode(&entry(&context, Owner(7), mode)), Some(mode));
        }
        let name = entry(&context, Owner(7), Mode::Exclusive);
        for other in [
            name.replacen("x1", "x2", 1),
            name.replacen("x1", "s1", 1),
            name.replacen("x1", "m1", 1),
            format!("{name}.s"),
            format!("{name}/child"),
            "x1-a-7".to_owned(),
        ] {
            assert_eq!(entry_mode(&other), None, "{other}");
        }
    }
}
