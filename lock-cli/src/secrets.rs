//! Keeping a misplaced connection string out of messages, which end up in logs and in cron's mail.

use std::env;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::escape;

const HIDDEN: &str = "(hidden)";
const TIP: &str = "the argument is hidden, in case it has a password; a URL goes after --url";

/// Every ecosystem writes a login as `user:password@host`, `user/password@host` or `name=value`.
fn may_have_a_password(argument: &str) -> bool {
    argument.contains(['@', '=', '?']) || argument.contains("://")
}

/// A key from the command line, as a message may show it.
pub fn key(key: &str) -> String {
    if may_have_a_password(key) {
        HIDDEN.to_owned()
    } else {
        escape::key(key)
    }
}

/// Clap quotes the argument that it refuses. That could be a bare password, so only the name of an
/// option stays.
pub fn hide_refused(mut error: clap::Error) -> clap::Error {
    let kind = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let Some(ContextValue::String(refused)) = error.get(kind) else {
        return error;
    };
    let is_in_a_name = |c: char| c.is_ascii_alphabetic() || c == '-' || !c.is_ascii();
    let is_option = refused.starts_with('-') && refused.chars().all(is_in_a_name);
    let is_shown = kind == ContextKind::InvalidArg && is_option;
    // Clap tells a missing value by its empty text.
    if refused.is_empty() || is_shown && escape::message(refused) == *refused {
        return error;
    }
    // Clap's own tips quote the argument again, so they must go too.
    if is_shown {
        error.insert(kind, ContextValue::String(escape::message(refused)));
        error.remove(ContextKind::Suggested);
    } else {
        error.insert(kind, ContextValue::String(HIDDEN.to_owned()));
        let tips = ContextValue::StyledStrs(vec![TIP.into()]);
        error.insert(ContextKind::Suggested, tips);
    }
    error
}

/// The library's errors and warnings quote the key, and ours the program.
pub fn hide_quoted(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in env::args_os() {
        let argument = argument.to_string_lossy();
        if may_have_a_password(&argument) {
            message = hide(&message, &format!("{argument:?}"));
        }
    }
    message
}

/// Hides `quoted` where it stands whole, and where it is cut short as a long key is: `"start"…`.
fn hide(message: &str, quoted: &str) -> String {
    let (mut shown, mut rest) = (String::new(), message);
    while let Some(start) = rest.find('"') {
        let (before, text) = rest.split_at(start);
        let pairs = text.chars().zip(quoted.chars());
        let equal = pairs.take_while(|(a, b)| a == b);
        let length = equal.map(|(c, _)| c.len_utf8()).sum();
        let (same, after) = text.split_at(length);
        shown.push_str(before);
        rest = if same == quoted || after.starts_with("\"…") {
            shown.push_str(HIDDEN);
            after.strip_prefix("\"…").unwrap_or(after)
        } else {
            shown.push('"');
            &text[1..]
        };
    }
    shown + rest
}
