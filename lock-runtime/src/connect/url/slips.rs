//! Slips of the pen that would parse, and then silently choose another lock or turn TLS off.

use super::UrlError;

/// The names, or parts of names, of the parameters that do harm if they go unnoticed.
const WEIGHTY: &[&str] = &[
    "ssl",
    "tls",
    "channel_binding",
    "password",
    "prefix",
    "schema",
];

/// What to say if `text` has a character that does not show. `part` starts the sentence.
pub(crate) fn invisible_in(part: &str, text: &str) -> Option<String> {
    let character = text.chars().find(|character| is_invisible(*character))?;
    let name = match character {
        '\r' => " (a carriage return, as from a file with Windows line endings)",
        '\n' => " (a line feed)",
        '\t' => " (a tab)",
        _ => "",
    };
    let code = u32::from(character);
    Some(format!(
        "{part} has the invisible character U+{code:04X}{name}; remove it"
    ))
}

fn is_invisible(character: char) -> bool {
    match character {
        // No variable or command line can hold a NUL, so one is there on purpose.
        ' ' | '\0' => false,
        // These are soft hyphens, fillers, characters without width, and marks of direction.
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{3164}' => {
            true
        }
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => true,
        '\u{feff}' | '\u{ffa0}' | '\u{e0000}'..='\u{e007f}' => true,
        _ => character.is_control() || character.is_whitespace(),
    }
}

/// Checks a part of a URL, other than a password, as it was written.
pub(super) fn check_part(part: &str, text: &str) -> Result<(), UrlError> {
    if text.contains("${") {
        return Err(unexpanded(part));
    }
    invisible_in(part, text).map_or(Ok(()), |problem| Err(UrlError::new(problem)))
}

/// A password may have any character, so this refuses only what is surely no part of one.
pub(super) fn check_password(text: &str) -> Result<(), UrlError> {
    if text.starts_with("${") && text.ends_with('}') {
        return Err(unexpanded("the password"));
    }
    if text.contains(['\r', '\n']) {
        return Err(UrlError::new(
            "the password has a line ending; remove it, or write it as %0D or %0A if it is meant",
        ));
    }
    Ok(())
}

fn unexpanded(part: &str) -> UrlError {
    UrlError::new(format!(
        "{part} has a variable, as in ${{NAME}}, that nothing has expanded; put its value there, \
         or write `$` as %24"
    ))
}

/// Fails if a parameter has become the end of the path, as in `/shop&sslmode=require`.
pub(super) fn check_path_end(path: &str) -> Result<(), UrlError> {
    check_end(path, '?', false)
}

/// Fails if a parameter has become the end of another, as in `pool_timeout=5?sslmode=require`.
pub(super) fn check_value_end(name: &str, value: &str) -> Result<(), UrlError> {
    if name.starts_with('?') {
        return Err(in_place_of('?', '&'));
    }
    let is_free_text = is_password(name) || name.starts_with("options") || name.starts_with("init");
    check_end(value, '&', is_free_text)
}

pub(super) fn is_password(name: &str) -> bool {
    name == "pass" || name.ends_with("password")
}

/// `meant` is what should have come before a further parameter. In free text, such as SQL, only a
/// `?` gives one away.
fn check_end(text: &str, meant: char, is_free_text: bool) -> Result<(), UrlError> {
    let name_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    // Base64 ends in `=`, which is not followed by a value.
    for (at, _) in text.trim_end_matches('=').match_indices('=') {
        let before = text[..at].trim_end_matches(name_char);
        let name = text[before.len()..at].to_ascii_lowercase();
        match before.chars().next_back() {
            _ if name.is_empty() => {}
            Some('?') => return Err(in_place_of('?', meant)),
            _ if is_free_text => {}
            Some(found @ (';' | '&')) => return Err(in_place_of(found, meant)),
            _ if WEIGHTY.iter().any(|word| name.contains(word)) => {
                return Err(UrlError::new(format!(
                    "`{meant}` is missing before a parameter; if it is none, write its `=` as %3D"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

fn in_place_of(found: char, meant: char) -> UrlError {
    UrlError::new(format!(
        "it has `{found}` where `{meant}` was meant, before a parameter; if it is none, write its \
         `=` as %3D"
    ))
}
