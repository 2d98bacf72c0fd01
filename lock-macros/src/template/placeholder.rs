//! The grammar of what stands between `<` and `>`.

use std::fmt;

use syn::Ident;
use syn::ext::IdentExt;
use syn::parse::Parser;

use super::Mistake;

/// `<..value:sha256>`, where both the `..` and the `:sha256` may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placeholder {
    pub(crate) is_spread: bool,
    pub(crate) value: Value,
    pub(crate) is_hashed: bool,
}

/// A name or a path, and the steps to follow from it. No name keeps its `r#`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    /// It is never empty. A path that begins with `::` has an empty first segment.
    pub(crate) path: Vec<String>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Field(String),
    Index(u32),
    Method(String),
}

impl Placeholder {
    pub(crate) fn parse(inside: &str) -> Result<Self, Mistake> {
        if inside.trim().is_empty() {
            return Err(Mistake::EmptyPlaceholder);
        }
        let rest = inside.strip_prefix("..").unwrap_or(inside);
        let (value, format) = match rest.rsplit_once(':') {
            Some((value, format)) if !value.ends_with(':') => (value, Some(format)),
            _ => (rest, None),
        };
        let Some(value) = Value::parse(value) else {
            return Err(if inside.replace("()", "").contains('(') {
                Mistake::Arguments(inside.to_owned())
            } else {
                Mistake::NotAPath(inside.to_owned())
            });
        };
        match format {
            None | Some("sha256") => Ok(Self {
                is_spread: rest != inside,
                value,
                is_hashed: format.is_some(),
            }),
            Some(other) => Err(Mistake::UnknownFormat(other.to_owned())),
        }
    }
}

impl Value {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let segments: Vec<_> = parts.next()?.split("::").collect();
        let segment = |(index, text): (usize, &&str)| match index {
            0 if text.is_empty() && segments.len() > 1 => Some(String::new()),
            _ => identifier(text).filter(|name| name != "_"),
        };
        Some(Self {
            path: segments
                .iter()
                .enumerate()
                .map(segment)
                .collect::<Option<_>>()?,
            steps: parts.map(Step::parse).collect::<Option<_>>()?,
        })
    }

    /// The name that it begins with, unless that is a path.
    pub(crate) fn name(&self) -> Option<&str> {
        match &*self.path {
            [name] => Some(name),
            _ => None,
        }
    }

    /// Whether it begins with a path or with a name in upper case.
    pub(crate) fn may_be_constant(&self) -> bool {
        self.name().is_none_or(|name| {
            name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
        })
    }
}

impl Step {
    fn parse(text: &str) -> Option<Self> {
        let member = |text| identifier(text).filter(|name| can_be_raw(name));
        match (text.parse::<u32>(), text.strip_suffix("()")) {
            (Ok(index), _) => (index.to_string() == text).then_some(Self::Index(index)),
            (_, Some(method)) => member(method).map(Self::Method),
            (_, None) => member(text).map(Self::Field),
        }
    }
}

/// There are a few words that not even `r#` turns into a name.
pub(crate) fn can_be_raw(word: &str) -> bool {
    !matches!(word, "_" | "self" | "Self" | "super" | "crate")
}

fn identifier(text: &str) -> Option<String> {
    let name = text.strip_prefix("r#").unwrap_or(text);
    // The compiler's lexer reports stray quotes and brackets by itself, so it must not see them.
    let is_word = name.chars().all(|c| c == '_' || c.is_alphanumeric())
        && !name.starts_with(char::is_numeric);
    let is_name = is_word && Ident::parse_any.parse_str(name).is_ok();
    is_name.then(|| name.to_owned())
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = if self.is_spread { ".." } else { "" };
        let format = if self.is_hashed { ":sha256" } else { "" };
        write!(f, "<{spread}{}{format}>", self.value)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path.join("::"))?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Field(name) => write!(f, ".{name}"),
            Step::Index(index) => write!(f, ".{index}"),
            Step::Method(name) => write!(f, ".{name}()"),
        })
    }
}
