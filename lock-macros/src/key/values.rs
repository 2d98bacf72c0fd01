//! Finds what each placeholder names, and evaluates each distinct value once.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote_spanned};
use syn::ext::IdentExt;
use syn::{Error, Expr, Ident, Index, Result, UnOp};

use crate::options::NamedValue;
use crate::parameters::mention;
use crate::spelling::{nearest, one_of};
use crate::template::{Placeholder, Step, Value, can_be_raw};

/// The values that the templates of one function use.
pub(super) struct Values<'a> {
    with: &'a [NamedValue],
    parameters: &'a [Ident],
    /// Each with its variable, and the expression that it comes from.
    used: Vec<(Value, Variable, TokenStream)>,
}

/// A variable of the expansion that has one value.
#[derive(Clone)]
pub(super) enum Variable {
    /// The value lives elsewhere, as a field does, and must not be moved.
    Borrowing(Ident),
    /// The value was computed for the key.
    Owning(Ident),
}

impl Variable {
    fn name(&self, span: Span) -> Ident {
        let (Self::Borrowing(name) | Self::Owning(name)) = self;
        Ident::new(&name.to_string(), span)
    }

    /// An expression of the value's own type.
    pub(super) fn place(&self, span: Span) -> TokenStream {
        let name = self.name(span);
        match self {
            Self::Borrowing(_) => quote_spanned!(span=> (*#name)),
            Self::Owning(_) => name.into_token_stream(),
        }
    }
}

impl<'a> Values<'a> {
    pub(super) fn new(with: &'a [NamedValue], parameters: &'a [Ident]) -> Self {
        Self {
            with,
            parameters,
            used: Vec::new(),
        }
    }

    /// The names that a placeholder may begin with, apart from constants.
    pub(super) fn names(&self) -> Vec<String> {
        let names = self
            .with
            .iter()
            .map(|named| &named.name)
            .chain(self.parameters);
        names.map(|name| name.unraw().to_string()).collect()
    }

    pub(super) fn variable_for(
        &mut self,
        placeholder: &Placeholder,
        literal: Span,
    ) -> Result<Variable> {
        let value = &placeholder.value;
        if let Some((_, variable, _)) = self.used.iter().find(|(used, ..)| used == value) {
            return Ok(variable.clone());
        }
        let span = Span::mixed_site().located_at(literal);
        let is_root = |name: &Ident| begins(value, name);
        let root = if let Some(index) = self.with.iter().position(|named| is_root(&named.name)) {
            let variable = self.with_variable(index);
            if value.steps.is_empty() {
                self.used
                    .push((value.clone(), variable.clone(), TokenStream::new()));
                return Ok(variable);
            }
            variable.place(span)
        } else if let Some(parameter) = self.parameters.iter().find(|name| is_root(name)) {
            // The name must resolve where the parameter was written, which under `macro_rules!`
            // need not be where the template was.
            let mut name = parameter.clone();
            name.set_span(parameter.span().located_at(literal));
            mention(&name)
        } else if value.may_be_constant() {
            path(&value.path, span)
        } else {
            return Err(Error::new(literal, self.unknown_name(placeholder)));
        };
        let steps = value.steps.iter().map(|part| step(part, literal));
        let expression = quote_spanned!(span=> #root #(.#steps)*);
        let name = format_ident!("__value{}", self.used.len());
        let variable = match value.steps.last() {
            Some(Step::Method(_)) => Variable::Owning(name),
            _ => Variable::Borrowing(name),
        };
        self.used
            .push((value.clone(), variable.clone(), expression));
        Ok(variable)
    }

    fn with_variable(&self, index: usize) -> Variable {
        let name = format_ident!("__with{index}");
        if is_place(&self.with[index].value) {
            Variable::Borrowing(name)
        } else {
            Variable::Owning(name)
        }
    }

    fn unknown_name(&self, placeholder: &Placeholder) -> String {
        let names = self.names();
        let fix = match nearest(&placeholder.value.path[0], &names) {
            Some(name) => {
                let mut meant = placeholder.clone();
                meant.value.path = vec![name.to_owned()];
                format!("did you mean `{meant}`?")
            }
            None if names.is_empty() => {
                "add one, or write `<<` and `>>` for literal brackets".to_owned()
            }
            None => format!("begin it with {}", one_of(&names)),
        };
        format!("`{placeholder}` names no parameter of this function; {fix}")
    }

    /// Gives `keys` the variables that it uses: first those of `with`, and then the others.
    pub(super) fn evaluate_around(self, keys: TokenStream) -> Result<TokenStream> {
        let is_used = |name| self.used.iter().any(|(value, ..)| begins(value, name));
        if let Some(NamedValue { name, .. }) = self.with.iter().find(|named| !is_used(&named.name))
        {
            let message = format!("no key uses `{name}`; write `<{name}>` in one, or remove it");
            return Err(Error::new(name.span(), message));
        }
        let with = self.with.iter().enumerate();
        let with =
            with.map(|(index, named)| (self.with_variable(index), named.value.to_token_stream()));
        let others = self.used.iter().filter(|(.., from)| !from.is_empty());
        let others = others.map(|(_, variable, from)| (variable.clone(), from.clone()));
        Ok(bind(with, bind(others, keys)))
    }
}

/// Unlike a `let`, a `match` keeps alive the temporaries that a value borrows from.
fn bind(values: impl Iterator<Item = (Variable, TokenStream)>, inside: TokenStream) -> TokenStream {
    let span = Span::mixed_site();
    let (names, values): (Vec<_>, Vec<_>) = values
        .map(|(variable, value)| match variable {
            Variable::Borrowing(_) => (variable.name(span), quote_spanned!(span=> &#value)),
            Variable::Owning(_) => (variable.name(span), value),
        })
        .unzip();
    if names.is_empty() {
        return inside;
    }
    quote_spanned!(span=> match (#(#values,)*) { (#(#names,)*) => #inside })
}

fn begins(value: &Value, name: &Ident) -> bool {
    value.name().is_some_and(|first| name.unraw() == first)
}

/// Whether to use the expression by value would move out of something.
fn is_place(value: &Expr) -> bool {
    match value {
        Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => true,
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
        Expr::Paren(inner) => is_place(&inner.expr),
        Expr::Group(inner) => is_place(&inner.expr),
        _ => false,
    }
}

fn path(segments: &[String], span: Span) -> TokenStream {
    let mut names = segments.iter().map(|name| match &**name {
        "" => None,
        name if can_be_raw(name) => Some(Ident::new_raw(name, span)),
        keyword => Some(Ident::new(keyword, span)),
    });
    let first = names.next().flatten();
    quote_spanned!(span=> #first #(::#names)*)
}

fn step(step: &Step, span: Span) -> TokenStream {
    match step {
        Step::Field(name) => Ident::new_raw(name, span).into_token_stream(),
        &Step::Index(index) => Index { index, span }.into_token_stream(),
        Step::Method(name) => {
            let name = Ident::new_raw(name, span);
            quote_spanned!(span=> #name())
        }
    }
}
