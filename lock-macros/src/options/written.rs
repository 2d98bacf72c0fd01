//! One option as it was written, and the kinds of value that it can be read as.

use std::time::Duration;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, LitStr, Path, Result, Token};

use super::Wait;
use crate::duration::DurationValue;
use crate::literal::{literal, ungrouped};
use crate::spelling::{nearest, one_of};

/// Every option, with a value for messages to show.
const OPTIONS: [(&str, &str); 21] = [
    ("key", "\"order:<id>\""),
    ("with", "id = order.id()"),
    ("when", "order.is_open()"),
    ("blocking", "true"),
    ("shared", "true"),
    ("limit", "5"),
    ("weight", "2"),
    ("ttl", "\"30s\""),
    ("wait", "\"5s\""),
    ("watchdog", "false"),
    ("max_hold", "\"5m\""),
    ("min_hold", "\"1m\""),
    ("on_lost", "\"continue\""),
    ("cancel_delay", "\"1s\""),
    ("fair", "true"),
    ("reentrant", "false"),
    ("release", "\"background\""),
    ("on_busy", "Ok(())"),
    ("on_error", "handle_error"),
    ("client", "self.locks"),
    ("crate", "::lock_runtime"),
];

const MAX_KEYS: usize = 1024;

/// One `name = value,` whose name is known.
pub(super) struct Written {
    pub(super) name: Ident,
    example: &'static str,
    pub(super) value: Expr,
}

impl Parse for Written {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = input.call(Ident::parse_any).map_err(|error| {
            Error::new(
                error.span(),
                "expected the name of an option, as in `key = \"order:<id>\"`",
            )
        })?;
        let Some(&(_, example)) = OPTIONS.iter().find(|(known, _)| name == known) else {
            return Err(unknown_option(&name));
        };
        if input.parse::<Token![=]>().is_err() || input.is_empty() || input.peek(Token![,]) {
            let message = format!("`{name}` needs a value, as in `{name} = {example}`");
            return Err(Error::new(name.span(), message));
        }
        let value = input.parse().map_err(|error| {
            Error::new(
                error.span(),
                format!("{error}; write it as in `{name} = {example}`"),
            )
        })?;
        end_value(&name, input)?;
        Ok(Self {
            name,
            example,
            value,
        })
    }
}

/// Reads the comma after the value of `name`, unless that was the last.
pub(super) fn end_value(name: &Ident, input: ParseStream) -> Result<()> {
    if input.is_empty() || input.parse::<Token![,]>().is_ok() {
        return Ok(());
    }
    Err(input.error(format!("expected `,` after the value of `{name}`")))
}

fn unknown_option(name: &Ident) -> Error {
    let known = OPTIONS.map(|(name, _)| name);
    let fix = match nearest(&name.to_string(), &known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use {}", one_of(known)),
    };
    Error::new(name.span(), format!("unknown option `{name}`; {fix}"))
}

impl Written {
    pub(super) fn repeated(&self) -> Error {
        let fix = if self.name == "key" {
            "to take several keys, list them: `key = [\"a:<x>\", \"b:<y>\"]`"
        } else {
            "remove one"
        };
        Error::new(
            self.name.span(),
            format!("`{}` is given twice; {fix}", self.name),
        )
    }

    pub(super) fn takes(&self, what: &str) -> Error {
        let Self {
            name,
            example,
            value,
        } = self;
        Error::new_spanned(
            value,
            format!("`{name}` takes {what}, as in `{name} = {example}`"),
        )
    }

    pub(super) fn templates(&self) -> Result<Vec<LitStr>> {
        let items = match ungrouped(&self.value) {
            Expr::Array(list) => list.elems.iter().collect(),
            one => vec![one],
        };
        if !(1..=MAX_KEYS).contains(&items.len()) {
            return Err(self.takes(&format!("1 to {MAX_KEYS} templates")));
        }
        let template = |item| match literal(item) {
            Some(Lit::Str(template)) => Ok(template.clone()),
            _ => Err(Error::new_spanned(
                item,
                "a key is a string literal, as in \"order:<id>\"; to compute one, write \
                 `key = \"<name>\", with(name = …)`",
            )),
        };
        items.into_iter().map(template).collect()
    }

    pub(super) fn is(&self, word: &str) -> bool {
        matches!(literal(&self.value), Some(Lit::Str(text)) if text.value() == word)
    }

    pub(super) fn duration(&self, shortest: Duration) -> Result<DurationValue> {
        DurationValue::parse(&self.name.to_string(), self.value.clone(), shortest)
    }

    pub(super) fn wait(&self) -> Result<Wait> {
        if self.is("forever") {
            return Ok(Wait::Forever);
        }
        self.duration(Duration::ZERO)
            .map(Box::new)
            .map(Wait::AtMost)
    }

    pub(super) fn flag(&self) -> Result<bool> {
        match literal(&self.value) {
            Some(Lit::Bool(flag)) => Ok(flag.value),
            _ => Err(self.takes("`true` or `false`")),
        }
    }

    /// Gives the variant that goes with the word that was written.
    pub(super) fn choice(&self, choices: [(&str, &str); 2]) -> Result<Ident> {
        match choices.iter().find(|(word, _)| self.is(word)) {
            Some((_, variant)) => Ok(Ident::new(variant, Span::mixed_site())),
            None => Err(self.takes(&one_of(choices.map(|(word, _)| format!("{word:?}"))))),
        }
    }

    pub(super) fn code(&self, what: &str) -> Result<Expr> {
        match literal(&self.value) {
            Some(_) => Err(self.takes(&format!("{what}, without quotes"))),
            None => Ok(self.value.clone()),
        }
    }

    pub(super) fn condition(&self) -> Result<Expr> {
        match literal(&self.value) {
            Some(Lit::Bool(_)) => Ok(self.value.clone()),
            _ => self.code("a `bool`"),
        }
    }

    pub(super) fn path(&self) -> Result<Path> {
        match ungrouped(&self.value) {
            Expr::Path(path) if path.qself.is_none() => Ok(path.path.clone()),
            _ => Err(self.takes("a path, without quotes")),
        }
    }
}
