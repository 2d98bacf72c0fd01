//! Keeps the user's `cfg` and lint attributes working after the expansion.
//!
//! The expansion has no `#[allow]` of its own, since that is an error under `#[forbid]`. It relies
//! on spans: lints pass over code that a macro wrote.

use proc_macro2::Span;
use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token, parse_quote, parse_quote_spanned};

/// The attributes of a parameter that must also stand on a `let` that uses or binds it.
pub(crate) fn for_statement(attrs: &[Attribute]) -> Vec<Attribute> {
    const KEPT: [&str; 5] = ["cfg", "allow", "warn", "deny", "forbid"];
    rewrite(attrs, &|meta| {
        let is_kept = KEPT.iter().any(|name| meta.path().is_ident(name));
        is_kept.then_some(meta)
    })
}

// Input:
//     #[expect(unused_variables)]
//
// Output:
//     #[allow(unused_variables)]
//
// The expansion uses every parameter, awaits, and can fail. So a lint that the plain function sets
// off may stay silent, and its `expect` would be reported as unfulfilled.
pub(crate) fn relax_expectations(attrs: &mut Vec<Attribute>) {
    *attrs = rewrite(attrs, &|mut meta| {
        if let Meta::List(list) = &mut meta
            && list.path.is_ident("expect")
        {
            list.path = parse_quote!(allow);
        }
        Some(meta)
    });
}

/// Changes or removes each attribute, also inside `cfg_attr`.
fn rewrite(attrs: &[Attribute], change: &impl Fn(Meta) -> Option<Meta>) -> Vec<Attribute> {
    let rewrite_one = |attr: &Attribute| {
        let meta = rewrite_meta(attr.meta.clone(), change)?;
        let mut attr = attr.clone();
        if meta.path().get_ident() != attr.path().get_ident() {
            // Clippy's `allow_attributes` must not take the new attribute for the user's.
            attr.pound_token.span = Span::mixed_site();
            attr.bracket_token = syn::token::Bracket(Span::mixed_site());
        }
        Some(Attribute { meta, ..attr })
    };
    attrs.iter().filter_map(rewrite_one).collect()
}

fn rewrite_meta(meta: Meta, change: &impl Fn(Meta) -> Option<Meta>) -> Option<Meta> {
    let Meta::List(list) = &meta else {
        return change(meta);
    };
    let parts = list.parse_args_with(|input: syn::parse::ParseStream| {
        // A condition is a `Meta`, or else `true` or `false`.
        let mut condition = Vec::new();
        while !input.peek(Token![,]) {
            condition.push(input.parse::<proc_macro2::TokenTree>()?);
        }
        input.parse::<Token![,]>()?;
        let attrs = Punctuated::<Meta, Token![,]>::parse_terminated(input)?;
        Ok((condition, attrs))
    });
    match parts {
        Ok((condition, attrs)) if list.path.is_ident("cfg_attr") => {
            let attrs = attrs
                .into_iter()
                .filter_map(|meta| rewrite_meta(meta, change));
            let attrs: Vec<_> = attrs.collect();
            let span = list.delimiter.span().join();
            let path = &list.path;
            let has_any = !attrs.is_empty();
            has_any.then(|| parse_quote_spanned!(span=> #path(#(#condition)*, #(#attrs),*)))
        }
        _ => change(meta),
    }
}
