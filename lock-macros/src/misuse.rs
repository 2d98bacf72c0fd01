//! The errors for a function that can't be locked as its options ask.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Result};

use crate::function::Function;
use crate::output::Output;

/// The item stays, so that its callers and the user's editor report nothing more.
pub(crate) fn report(error: Error, item: TokenStream) -> TokenStream {
    let error = error.into_compile_error();
    match syn::parse2::<syn::Block>(item.clone()) {
        // Where a block stood, there is room for only one expression.
        Ok(_) => quote!({ #error #item }),
        Err(_) => quote!(#error #item),
    }
}

/// For a plain `fn` that has no `blocking = true`.
pub(crate) fn not_async(function: &Function, output: &Output) -> Error {
    let message = if starts_a_runtime(&function.body) {
        "an attribute above this one, such as `#[tokio::main]`, has made the function a plain \
         `fn`; swap them, so that `#[distributed_lock]` comes first"
    } else if output.has_a_future() {
        "`#[distributed_lock]` needs an `async fn`; add `async`, and await in the body any future \
         that it returns now"
    } else {
        "this function is not async; add `async`, or add `blocking = true` to have its thread wait \
         for the lock"
    };
    Error::new(function.signature.fn_token.span, message)
}

/// `option` is where `blocking = true` was written.
pub(crate) fn check_blocking(function: &Function, output: &Output, option: Span) -> Result<()> {
    if function.signature.asyncness.is_some() {
        let message = "an `async fn` waits for its lock without blocking; remove `blocking = true`";
        return Err(Error::new(option, message));
    }
    if output.has_a_future() {
        let message = "this function returns a future, which would run after the release; remove \
                       `blocking = true`, and await the work in an `async fn`";
        return Err(Error::new(option, message));
    }
    match function.signature.constness {
        Some(word) => Err(Error::new(
            word.span,
            "a `const fn` can't take a lock; remove `const`",
        )),
        None => Ok(()),
    }
}

/// `#[automock]` copies a method's attributes to the modules, fields and methods of its mock. Each
/// copy gets the same error, which the compiler then shows once.
pub(crate) fn check_not_a_mock(item: &TokenStream) -> Result<()> {
    let has = |start: &str| any_token(item.clone(), &|token| token.starts_with(start));
    let is_function = syn::parse2::<Function>(item.clone()).is_ok();
    if !has(if is_function {
        "__mock_Mock"
    } else {
        "checkpoint"
    }) {
        return Ok(());
    }
    let message = "`#[automock]` copies this attribute into its mock, where it can't work; put \
                   `#[automock]` on a trait that this type implements, or declare the mock with \
                   `mockall::mock!`";
    Err(Error::new(Span::call_site(), message))
}

/// Whether the body is what `#[tokio::main]` or `#[tokio::test]` makes of an async one.
fn starts_a_runtime(body: &TokenStream) -> bool {
    let start = body
        .clone()
        .into_iter()
        .take(4)
        .map(|token| token.to_string());
    start.eq(["let", "body", "=", "async"]) && any_token(body.clone(), &|token| token == "block_on")
}

fn any_token(tokens: TokenStream, test: &impl Fn(&str) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => any_token(group.stream(), test),
        other => test(&other.to_string()),
    })
}
