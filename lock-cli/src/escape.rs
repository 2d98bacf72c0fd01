//! Text from users and stores, made harmless to a terminal.

/// Whether a terminal might act on it or hide it: controls, bidi marks, zero-width characters.
fn is_hidden(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    // `escape_debug` escapes what is not printable. It also escapes a combining mark at the start of
    // a string, so put a letter first.
    format!("a{c}").escape_debug().nth(1) == Some('\\')
}

fn replace(text: &str, escape: impl Fn(char) -> Option<String>) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match escape(c) {
            Some(form) => escaped.push_str(&form),
            None => escaped.push(c),
        }
    }
    escaped
}

/// One line, with each hidden character written as in Rust: `\n`, `\u{202e}`.
pub fn message(text: &str) -> String {
    replace(text, |c| is_hidden(c).then(|| c.escape_debug().to_string()))
}

/// The key as it is, or in quotes and escaped if it could be mistaken for another.
pub fn key(key: &str) -> String {
    if key.contains(|c| is_hidden(c) || matches!(c, ' ' | '"' | '\\')) {
        format!("{key:?}")
    } else {
        key.to_owned()
    }
}

/// One line of JSON. It parses to the same value, but has no hidden character.
pub fn json(value: &serde_json::Value) -> String {
    let units = |c: char| {
        let escape = |unit: &u16| format!("\\u{unit:04x}");
        c.encode_utf16(&mut [0; 2]).iter().map(escape).collect()
    };
    replace(&value.to_string(), |c| is_hidden(c).then(|| units(c)))
}
