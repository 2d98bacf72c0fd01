//! The bytes that name a lock in the tables.

/// The prefix followed by the key. It is kept, sent and read as lower-case hexadecimal digits, so
/// that no key is ever SQL text. Names sort as their bytes do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Name(String);

impl Name {
    pub(super) fn new(prefix: &str, key: &str) -> Self {
        Self(hex::encode([prefix, key].concat()))
    }

    pub(super) fn from_hex(hex: &str) -> Option<Self> {
        let valid = hex.len().is_multiple_of(2) && hex.bytes().all(|c| c.is_ascii_hexdigit());
        valid.then(|| Self(hex.to_ascii_lowercase()))
    }

    pub(super) fn hex(&self) -> &str {
        &self.0
    }

    /// A bound above every name that starts with this one: UTF-8 has no byte 0xff.
    pub(super) fn end_of_range(&self) -> Self {
        Self(format!("{}ff", self.0))
    }

    /// The key, if this names one under `prefix`.
    pub(super) fn key(&self, prefix: &str) -> Option<String> {
        let text = String::from_utf8(hex::decode(&self.0).ok()?).ok()?;
        let key = text.strip_prefix(prefix).filter(|key| !key.is_empty());
        key.map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_comes_back_and_sorts_as_its_bytes() {
        let mut keys = ["\0", "'; DROP TABLE x; --", "a", "a ", "A", "á", "🔒", "\\"];
        keys.sort_unstable();
        let names = keys.map(|key| Name::new("p:", key));
        assert!(names.is_sorted());
        for (name, key) in names.iter().zip(keys) {
            assert_eq!(Name::from_hex(name.hex()).as_ref(), Some(name));
            assert_eq!(name.key("p:").as_deref(), Some(key));
            assert!(*name < Name::new("p:", "").end_of_range());
        }
    }

    #[test]
    fn only_whole_hexadecimal_bytes_make_a_name() {
        for text in ["6", "6g", "61'--", "áá"] {
            assert_eq!(Name::from_hex(text), None, "{text}");
        }
    }
}
