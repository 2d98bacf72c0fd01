//! Writes the expression that builds the request from the options.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{LitStr, Result};

use crate::key::{self, KeyCode};
use crate::options::{Options, Wait};
use crate::parameters::{self, Parameter};

// Input:
//     key = "order:<id>", ttl = "5s", client = self.locks, when = id > 0
//
// Output:
//     OptionalRequest(match id > 0 {
//         true => Some(request(Some(&self.locks), "order:<id>", …keys…).ttl(…)),
//         false => None,
//     })
pub(crate) fn request(options: &Options, parameters: &[Parameter]) -> Result<TokenStream> {
    let runtime = &options.runtime;
    let KeyCode { keys, warnings } = key::build(options, &parameters::names(parameters))?;
    let templates: Vec<_> = options.keys.iter().map(LitStr::value).collect();
    let label = templates.join(",");
    let client = match &options.client {
        Some(client) => quote_spanned! {Span::mixed_site().located_at(client.span())=>
            ::core::option::Option::<&#runtime::LockClient>::Some(&(#client))
        },
        None => quote!(::core::option::Option::None),
    };
    let setters = setters(options);
    let mut request = quote!(#runtime::__private::request(#client, #label, #keys) #setters);
    if let Some(when) = &options.when {
        request = quote_spanned! {Span::mixed_site()=>
            let __when: ::core::primitive::bool = #when;
            #runtime::__private::OptionalRequest(match __when {
                true => ::core::option::Option::Some(#request),
                false => ::core::option::Option::None,
            })
        };
    }
    let lent = parameters::lend(parameters);
    Ok(quote_spanned!(Span::mixed_site()=> { #warnings #lent #request }))
}

fn setters(options: &Options) -> TokenStream {
    let (mode, cancel_delay) = (&options.mode, options.cancel_delay.as_ref());
    let runtime = &options.runtime;
    let wait = |wait: &Wait| match wait {
        Wait::Forever => quote!(.wait_forever()),
        Wait::AtMost(wait) => quote!(.wait(#wait)),
    };
    let calls = [
        options.mode.shared.map(|on| quote!(.shared(#on))),
        mode.limit.as_ref().map(|limit| quote!(.limit(#limit))),
        mode.weight.as_ref().map(|weight| quote!(.weight(#weight))),
        options.ttl.as_ref().map(|ttl| quote!(.ttl(#ttl))),
        options.wait.as_ref().map(wait),
        options.watchdog.map(|on| quote!(.watchdog(#on))),
        options
            .max_hold
            .as_ref()
            .map(|hold| quote!(.max_hold(#hold))),
        options
            .min_hold
            .as_ref()
            .map(|hold| quote!(.min_hold(#hold))),
        options
            .on_lost
            .as_ref()
            .map(|how| quote!(.on_lost(#runtime::OnLost::#how))),
        cancel_delay.map(|delay| quote!(.cancel_delay(#delay))),
        options.fair.map(|on| quote!(.fair(#on))),
        options.reentrant.map(|on| quote!(.reentrant(#on))),
        options
            .release
            .as_ref()
            .map(|how| quote!(.release(#runtime::ReleaseMode::#how))),
    ];
    calls.into_iter().flatten().collect()
}
