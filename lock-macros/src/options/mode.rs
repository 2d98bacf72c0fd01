//! `shared`, `limit` and `weight`, and the mistakes in them that show before the program runs.

use syn::{Error, Expr, Lit, Result, UnOp};

use super::written::Written;
use crate::literal::{literal, ungrouped};

/// The runtime checks the same limit for values that only it gets to see.
const HIGHEST_LIMIT: u32 = 65_536;

/// An option that is `None` keeps the runtime's default.
pub(crate) struct Mode {
    pub(crate) shared: Option<bool>,
    pub(crate) limit: Option<Expr>,
    pub(crate) weight: Option<Expr>,
}

impl Mode {
    pub(super) fn new(
        shared: Option<&Written>,
        limit: Option<&Written>,
        weight: Option<&Written>,
    ) -> Result<Self> {
        let is_shared = shared.map(Written::flag).transpose()?;
        match (limit, weight) {
            (Some(limit), _) if is_shared == Some(true) => {
                let message = "`shared = true` means no limit; remove it, or remove `limit`";
                return Err(Error::new(limit.name.span(), message));
            }
            (None, Some(weight)) => {
                let message = "`weight` is a part of a limit; add one, as in `limit = 80`";
                return Err(Error::new(weight.name.span(), message));
            }
            _ => {}
        }
        let known_limit = limit.map(known_number).transpose()?.flatten();
        if let Some(weight) = weight
            && let (Some(known_weight), Some(known_limit)) = (known_number(weight)?, known_limit)
            && known_weight > known_limit
        {
            let message = format!(
                "a `weight` of {known_weight} never fits a `limit` of {known_limit}; lower it, or \
                 raise `limit`"
            );
            return Err(Error::new_spanned(&weight.value, message));
        }
        Ok(Self {
            shared: is_shared,
            limit: limit.map(|option| option.value.clone()),
            weight: weight.map(|option| option.value.clone()),
        })
    }
}

/// The value of a literal, which must be in range. It gives `None` for any other expression.
fn known_number(option: &Written) -> Result<Option<u32>> {
    let number = match (ungrouped(&option.value), literal(&option.value)) {
        (_, Some(Lit::Int(number))) => number.base10_parse().ok(),
        (_, Some(_)) => None,
        (Expr::Unary(it), _) if matches!(it.op, UnOp::Neg(_)) && literal(&it.expr).is_some() => {
            None
        }
        _ => return Ok(None),
    };
    match number.filter(|number| (1..=HIGHEST_LIMIT).contains(number)) {
        None => Err(option.takes(&format!("a whole number from 1 to {HIGHEST_LIMIT}"))),
        known => Ok(known),
    }
}
