//! The option `with(name = value, …)`.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::token::Paren;
use syn::{Error, Expr, Ident, Result, Token, parenthesized};

use super::written::end_value;

const SHAPE: &str = "`with` takes names and their values, as in `with(id = order.id())`";

/// A value for the placeholders that begin with its name.
pub(crate) struct NamedValue {
    pub(crate) name: Ident,
    pub(crate) value: Expr,
}

pub(super) fn is_next(input: ParseStream) -> bool {
    input
        .cursor()
        .ident()
        .is_some_and(|(name, _)| name == "with")
}

/// Reads the option and its comma, and adds its values to `values`.
pub(super) fn parse_into(values: &mut Vec<NamedValue>, input: ParseStream) -> Result<()> {
    let malformed = |error: Error| Error::new(error.span(), SHAPE);
    let option: Ident = input.parse()?;
    if !input.peek(Paren) {
        return Err(Error::new(option.span(), SHAPE));
    }
    let inside;
    parenthesized!(inside in input);
    loop {
        let name: Ident = inside.parse().map_err(malformed)?;
        inside.parse::<Token![=]>().map_err(malformed)?;
        let value = inside.parse().map_err(malformed)?;
        end_value(&name, &inside)?;
        if values
            .iter()
            .any(|earlier| earlier.name.unraw() == name.unraw())
        {
            let message = format!("`{name}` is given twice; rename or remove one");
            return Err(Error::new(name.span(), message));
        }
        values.push(NamedValue { name, value });
        if inside.is_empty() {
            return end_value(&option, input);
        }
    }
}
