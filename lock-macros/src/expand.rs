//! Writes the function's new body: one request, which runs the old body.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, Path, Result, Signature, parse_quote};

use crate::boxed::BoxedFuture;
use crate::function::Function;
use crate::options::{Options, Waiting};
use crate::output::Output;
use crate::parameters::{self, Parameter};
use crate::request::request;
use crate::{hazards, misuse};

pub(crate) fn expand(written_options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    misuse::check_not_a_mock(&item)?;
    let mut function: Function = syn::parse2(item)?;
    let options: Options = syn::parse2(written_options.clone())?;
    function.relax_expectations();
    let output = Output::of(&function.signature);
    if let Waiting::Blocking(option) = options.waiting {
        misuse::check_blocking(&function, &output, option)?;
    } else if function.signature.asyncness.is_none() {
        let future = BoxedFuture::recognise(&function)
            .ok_or_else(|| misuse::not_async(&function, &output))?;
        function.body = lock_boxed_future(future, &options, &function.signature)?;
        return Ok(function.into_token_stream());
    }
    let mut signature = function.signature.clone();
    let parameters = parameters::name_unbound_arguments(&mut signature);
    if parameters.iter().any(Parameter::hides_names) && function.attrs.iter().any(is_instrument) {
        // It reads names that we are about to take out of the signature, so let it go first.
        let runtime = &options.runtime;
        function
            .attrs
            .push(parse_quote!(#[#runtime::distributed_lock(#written_options)]));
        return Ok(function.into_token_stream());
    }
    let mut work = TokenStream::new();
    function
        .braces
        .surround(&mut work, |tokens| function.body.to_tokens(tokens));
    let captures = parameters::capture(&parameters);
    function.body = lock(&options, &signature, &parameters, &output, &captures, &work)?;
    function.signature = signature;
    Ok(function.into_token_stream())
}

fn is_instrument(attr: &Attribute) -> bool {
    attr.path()
        .segments
        .last()
        .is_some_and(|name| name.ident == "instrument")
}

// Input:
//     Box::pin(async move { work })
//
// Output:
//     Box::pin(async move { …lock and work… })
fn lock_boxed_future(
    future: BoxedFuture,
    options: &Options,
    signature: &Signature,
) -> Result<TokenStream> {
    let locked = lock(
        options,
        signature,
        &future.parameters,
        &Output(future.output),
        &TokenStream::new(),
        &future.work.into_token_stream(),
    )?;
    let mut call = future.pin.into_token_stream();
    let argument = |tokens: &mut TokenStream| tokens.extend(quote!(async move { #locked }));
    future.parentheses.surround(&mut call, argument);
    Ok(call)
}

// Output:
//     let request = …;
//     let outcome = request.run(async move { captures; work }).await;
//     outcome.unwrap_or_else(on_error)
//
// For a blocking function the second line is:
//     let outcome = request.run_blocking(move || { captures; work });
fn lock(
    options: &Options,
    signature: &Signature,
    parameters: &[Parameter],
    output: &Output,
    captures: &TokenStream,
    work: &TokenStream,
) -> Result<TokenStream> {
    let runtime = &options.runtime;
    let warnings = hazards::warnings(options, signature, &output.0);
    let request = request(options, parameters)?;
    let runner = match options.when {
        Some(_) => quote!(#runtime::__private::OptionalRequest),
        None => quote!(#runtime::LockRequest),
    };
    let hint = output.hint();
    let run = match options.waiting {
        // The `match` keeps the body's braces from being reported as unused.
        Waiting::Async => quote_spanned! {Span::mixed_site()=>
            let __outcome = #runner::run(__request, async move {
                #captures #hint match () { () => #work }
            }).await;
        },
        Waiting::Blocking(_) => {
            let work = as_closure_body(work, output);
            let check = refuse_a_future(runtime, output);
            quote_spanned! {Span::mixed_site()=>
                let __outcome = #runner::run_blocking(__request, move || { #captures #hint #work });
                #check
            }
        }
    };
    let mut value = return_value(options, output);
    if !output.is_never() {
        // Clippy's `implicit_return` would report a tail expression, even a macro's. The hint is
        // for `on_busy` in a boxed future, which has no declared type.
        let hint = options.on_busy.as_ref().map(|_| &hint);
        value = quote!(#hint return #value;);
    }
    Ok(quote_spanned!(Span::mixed_site()=> #warnings let __request = #request; #run #value))
}

/// Clippy spares a function some lints that it gives a closure: an endless loop if it returns `!`,
/// and an untyped number in what it returns. These forms are spared them too.
fn as_closure_body(work: &TokenStream, output: &Output) -> TokenStream {
    if output.is_never() {
        return quote!((|| -> ! #work)());
    }
    // With the arm that is never taken, the `return` is reachable even if the body diverges.
    quote_spanned! {Span::mixed_site()=>
        return match ::core::option::Option::None::<#output> {
            ::core::option::Option::Some(__output) => __output,
            ::core::option::Option::None => #work,
        };
    }
}

/// A statement that doesn't compile if the outcome holds a future.
fn refuse_a_future(runtime: &Path, output: &Output) -> TokenStream {
    quote_spanned! {output.location()=> {
        use #runtime::__private::finished::{NoFuture as _, SomeFuture as _};
        #runtime::__private::finished::require(
            (&#runtime::__private::finished::Output::of(&__outcome)).__verdict(),
        );
    }}
}

// Output:
//     match unless_busy(outcome) {
//         None => on_busy,
//         Some(outcome) => outcome.unwrap_or_else(on_error),
//     }
fn return_value(options: &Options, output: &Output) -> TokenStream {
    let runtime = &options.runtime;
    let on_error = match &options.on_error {
        Some(on_error) => on_error.to_token_stream(),
        None => quote_spanned! {output.location()=>
            |__error| <#output as #runtime::__private::FromLockError>::from_lock_error(__error)
        },
    };
    let mut value = quote_spanned! {Span::mixed_site()=>
        ::core::result::Result::<#output, #runtime::LockError>::unwrap_or_else(__outcome, #on_error)
    };
    if output.is_never() {
        value = quote!(match #value {});
    }
    let Some(on_busy) = &options.on_busy else {
        return value;
    };
    quote_spanned! {Span::mixed_site()=>
        match #runtime::__private::unless_busy(__outcome) {
            ::core::option::Option::None => #on_busy,
            ::core::option::Option::Some(__outcome) => #value,
        }
    }
}
