//! Finds plain text that was probably meant as a placeholder. Such a key compiles, and puts every
//! call under one lock.

use proc_macro2::{Span, TokenStream};
use syn::{Error, Result};

use crate::spelling::nearest;
use crate::template::{Piece, Step, Value};
use crate::warning;

#[derive(Debug, PartialEq)]
enum Finding {
    /// `{id}` or `{req.id}` for a parameter, which is surely a mistake.
    Refused(String),
    Suspect(String),
}

/// Gives the statements that warn. `names` are those that a placeholder may begin with.
pub(super) fn check(pieces: &[Piece], names: &[String], literal: Span) -> Result<TokenStream> {
    let findings = pieces.iter().flat_map(|piece| match piece {
        Piece::Text(text) => find(text, names),
        Piece::Placeholder(_) => Vec::new(),
    });
    findings
        .map(|finding| match finding {
            Finding::Refused(message) => Err(Error::new(literal, message)),
            Finding::Suspect(message) => Ok(warn(&message, literal)),
        })
        .collect()
}

fn warn(message: &str, literal: Span) -> TokenStream {
    let note =
        format!("{message}. If the text is meant, add `#[allow(deprecated)]` to the function");
    warning::warn("key_text", &note, literal)
}

fn find(text: &str, names: &[String]) -> Vec<Finding> {
    let starts = text.match_indices(['#', '$', '{']);
    let finding = |(at, sign): (usize, &str)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        match sign {
            "{" => in_braces(before, after.split('{').next()?.split_once('}')?.0, names),
            _ => after_sign(sign, after, names),
        }
    };
    starts.filter_map(finding).collect()
}

/// `#id` or `$req.id`.
fn after_sign(sign: &str, after: &str, names: &[String]) -> Option<Finding> {
    let is_in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let path = after
        .split(|c| !is_in_path(c))
        .next()?
        .trim_end_matches('.');
    let meant = Value::parse(path).filter(|value| is_known(value, names))?;
    Some(Finding::Suspect(for_parameter(
        &format!("{sign}{path}"),
        &meant,
    )))
}

/// `{id}`, `${id}`, `{}`, `{name}` or `{PREFIX}`.
fn in_braces(before: &str, inside: &str, names: &[String]) -> Option<Finding> {
    let path = inside
        .split_once(':')
        .map_or(inside, |(path, _format)| path);
    if let Some(meant) = Value::parse(path.trim()).filter(|value| is_known(value, names)) {
        let sign = if before.ends_with('$') { "$" } else { "" };
        let message = for_parameter(&format!("{sign}{{{inside}}}"), &meant);
        let has_a_call = meant
            .steps
            .iter()
            .any(|step| matches!(step, Step::Method(_)));
        return Some(if sign.is_empty() && !has_a_call {
            Finding::Refused(message)
        } else {
            Finding::Suspect(message)
        });
    }
    let fix = if inside.is_empty() {
        let example = names.iter().find(|name| *name != "self");
        format!(
            "write `<{}>` for a parameter's value",
            example.map_or("name", String::as_str)
        )
    } else {
        let bare = Value::parse(inside).filter(|value| value.steps.is_empty())?;
        match nearest(bare.name()?, names) {
            _ if bare.may_be_constant() => format!("write `<{bare}>` for the constant's value"),
            Some(name) => format!("write `<{name}>` for the parameter's value"),
            None => format!("write `<{bare}>` for a parameter, or for a value in `with(…)`"),
        }
    };
    Some(Finding::Suspect(plain_text(&format!("{{{inside}}}"), &fix)))
}

fn is_known(value: &Value, names: &[String]) -> bool {
    names.iter().any(|name| value.name() == Some(name))
}

fn for_parameter(written: &str, meant: &Value) -> String {
    plain_text(
        written,
        &format!("write `<{meant}>` for the parameter's value"),
    )
}

fn plain_text(written: &str, fix: &str) -> String {
    format!("`{written}` is plain text in a key; {fix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(text: &str) -> Vec<Finding> {
        find(text, &["id".to_owned(), "req".to_owned()])
    }

    #[test]
    fn passes_over_text_that_names_no_parameter() {
        for text in [
            "#identity",
            "$5",
            "#",
            "$",
            "a#b",
            "{",
            "}:{",
            "{7}",
            "{a-b}",
            "{a.b}",
            "{a:b}",
            "{id:{7}",
            "é#é",
        ] {
            assert_eq!(findings(text), [], "{text}");
        }
    }

    #[test]
    fn finds_each_lookalike_with_its_fields() {
        let suspect = |written, meant| {
            Finding::Suspect(for_parameter(written, &Value::parse(meant).unwrap()))
        };
        assert_eq!(
            findings("#req.user.id.:$id:${req.0}:{id.len()}"),
            [
                suspect("#req.user.id", "req.user.id"),
                suspect("$id", "id"),
                suspect("${req.0}", "req.0"),
                suspect("{id.len()}", "id.len()")
            ]
        );
    }
}
