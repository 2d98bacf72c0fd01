//! Lends the arguments to the key, then moves them into the body's future or closure, so that they drop in
//! their usual order and before the release.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Ident, Pat, PatIdent, Signature, Type, parse_quote_spanned};

use crate::attributes;

pub(crate) struct Parameter {
    /// Those that decide whether it exists, and which lints apply to it.
    attrs: Vec<Attribute>,
    pattern: Pat,
    /// The name of the whole argument, where the signature no longer has the pattern.
    holder: Option<Ident>,
}

impl Parameter {
    pub(crate) fn as_written(input: &FnArg) -> Self {
        let (attrs, pattern) = match input {
            FnArg::Typed(typed) => (&typed.attrs, (*typed.pat).clone()),
            FnArg::Receiver(receiver) => {
                let name = receiver.self_token;
                (&receiver.attrs, parse_quote_spanned!(name.span=> #name))
            }
        };
        Self::new(attrs, pattern)
    }

    pub(crate) fn new(attrs: &[Attribute], pattern: Pat) -> Self {
        Self {
            attrs: attributes::for_statement(attrs),
            pattern,
            holder: None,
        }
    }

    pub(crate) fn held_by(self, holder: Ident, pattern: Pat) -> Self {
        Self {
            pattern,
            holder: Some(holder),
            ..self
        }
    }

    /// Whether the signature has lost names that the user gave.
    pub(crate) fn hides_names(&self) -> bool {
        self.holder.is_some() && !self.bindings().is_empty()
    }

    fn bindings(&self) -> Vec<PatIdent> {
        Survey::of(&self.pattern).bindings
    }

    /// A `let` that exists when the parameter does.
    fn bind(&self, binding: TokenStream) -> TokenStream {
        let attrs = &self.attrs;
        quote!(#(#attrs)* let #binding;)
    }

    /// Statements that keep the pattern's bindings from being reported as unused.
    pub(crate) fn use_bindings(&self) -> TokenStream {
        let bindings = self.bindings();
        bindings
            .iter()
            .map(|binding| self.borrow(&binding.ident))
            .collect()
    }

    fn borrow(&self, name: &Ident) -> TokenStream {
        let name = mention(name);
        self.bind(quote!(_ = &#name))
    }

    /// The variables that own the argument when the function begins.
    fn owners(&self) -> Vec<Ident> {
        match &self.holder {
            Some(holder) => vec![holder.clone()],
            None => self
                .bindings()
                .into_iter()
                .map(|binding| binding.ident)
                .collect(),
        }
    }
}

/// An expression for the user's variable.
///
/// Clippy reports the use of a `_name`, unless a macro wrote the expression. The name must keep the
/// user's span in order to resolve, so an empty `::<>` after it makes the expression ours.
pub(crate) fn mention(name: &Ident) -> TokenStream {
    if name.to_string().starts_with('_') {
        quote_spanned!(Span::mixed_site().located_at(name.span())=> #name::<>)
    } else {
        name.to_token_stream()
    }
}

// Input:
//     (id: u64, _: Permit, Order { item, .. }: Order)
//
// Output:
//     (id: u64, (__arg1): Permit, (__arg2): Order)
//
// A future can't capture what has no name. The parentheses keep `#[instrument]` from recording it.
pub(crate) fn name_unbound_arguments(signature: &mut Signature) -> Vec<Parameter> {
    let name = |(position, input): (usize, &mut FnArg)| {
        let parameter = Parameter::as_written(input);
        match input {
            FnArg::Typed(typed)
                if !matches!(*typed.ty, Type::Reference(_))
                    && Survey::of(&typed.pat).leaves_a_part =>
            {
                let holder = format_ident!("__arg{position}", span = Span::mixed_site());
                let named = parse_quote_spanned!(Span::mixed_site()=> (#holder));
                parameter.held_by(holder, std::mem::replace(&mut typed.pat, named))
            }
            _ => parameter,
        }
    };
    signature.inputs.iter_mut().enumerate().map(name).collect()
}

/// The names that a placeholder may begin with.
pub(crate) fn names<'a>(parameters: impl IntoIterator<Item = &'a Parameter>) -> Vec<Ident> {
    parameters
        .into_iter()
        .flat_map(Parameter::bindings)
        .map(|binding| binding.ident)
        .collect()
}

// Input:
//     Order { mut item, .. }, held by __arg2
//
// Output:
//     let Order { item, .. } = &__arg2;
pub(crate) fn lend(parameters: &[Parameter]) -> TokenStream {
    let lend_one = |parameter: &Parameter| {
        let (mut pattern, holder) = (parameter.pattern.clone(), &parameter.holder);
        Borrowing.visit_pat_mut(&mut pattern);
        let pattern = disown(pattern.into_token_stream(), &names([parameter]));
        let mut statements = parameter.bind(quote!(#pattern = &#holder));
        statements.extend(parameter.use_bindings());
        statements
    };
    parameters
        .iter()
        .filter(|parameter| parameter.hides_names())
        .map(lend_one)
        .collect()
}

/// Marks all of a copied pattern but its `bindings` as our code, so that lints pass over it.
fn disown(pattern: TokenStream, bindings: &[Ident]) -> TokenStream {
    let disown_one = |mut token: TokenTree| {
        let span = Span::mixed_site().located_at(token.span());
        match &mut token {
            TokenTree::Ident(name) if bindings.contains(name) || name == "$crate" => return token,
            TokenTree::Group(group) => {
                *group = Group::new(group.delimiter(), disown(group.stream(), bindings));
            }
            _ => {}
        }
        token.set_span(span);
        token
    };
    pattern.into_iter().map(disown_one).collect()
}

// Input:
//     (a: A, b: B)
//
// Output:
//     let _ = &b;
//     let _ = &a;
//
// A future or closure drops what it captured in the order of first mention, and after its locals. So once one
// argument has to be taken apart into locals, those after it become locals too.
pub(crate) fn capture(parameters: &[Parameter]) -> TokenStream {
    let mut statements = TokenStream::new();
    for parameter in parameters.iter().rev() {
        for owner in parameter.owners().iter().rev() {
            statements.extend(parameter.borrow(owner));
        }
    }
    let is_whole = |parameter: &&Parameter| {
        parameter.holder.is_none() || matches!(parameter.pattern, Pat::Wild(_))
    };
    for parameter in parameters.iter().skip_while(is_whole) {
        if let Some(holder) = &parameter.holder {
            let pattern = &parameter.pattern;
            statements.extend(parameter.bind(quote!(mut #holder = #holder)));
            statements.extend(parameter.bind(quote!(#pattern = #holder)));
            statements.extend(parameter.use_bindings());
            continue;
        }
        for PatIdent {
            mutability, ident, ..
        } in parameter.bindings()
        {
            let (mutability, value) = (mutability.map(|_| quote!(mut)), mention(&ident));
            // Without the borrow, a `mut` in the signature would be reported as needless.
            statements.extend(parameter.bind(quote!(_ = &#mutability #value)));
            // A pattern that begins with our `mut` is ours, and so is not reported as shadowing.
            statements.extend(parameter.bind(quote!(mut #ident = #value)));
        }
        statements.extend(parameter.use_bindings());
    }
    statements
}

#[derive(Default)]
struct Survey {
    bindings: Vec<PatIdent>,
    /// Some of the value may be moved into none of the bindings.
    leaves_a_part: bool,
}

impl Survey {
    fn of(pattern: &Pat) -> Self {
        let mut survey = Self::default();
        survey.visit_pat_mut(&mut pattern.clone());
        survey
    }
}

impl VisitMut for Survey {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        self.leaves_a_part |= match pattern {
            Pat::Ident(binding) => {
                self.bindings.push(binding.clone());
                binding.by_ref.is_some()
            }
            Pat::Struct(fields) => fields.rest.is_some() || fields.fields.is_empty(),
            Pat::Paren(_)
            | Pat::Reference(_)
            | Pat::Slice(_)
            | Pat::Tuple(_)
            | Pat::TupleStruct(_) => false,
            _ => true,
        };
        visit_mut::visit_pat_mut(self, pattern);
    }
}

/// Removes `&`, `ref` and `mut`, so that the pattern matches a reference to the value.
struct Borrowing;

impl VisitMut for Borrowing {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        while let Pat::Reference(reference) = pattern {
            *pattern = (*reference.pat).clone();
        }
        if let Pat::Ident(binding) = pattern {
            (binding.by_ref, binding.mutability) = (None, None);
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}
