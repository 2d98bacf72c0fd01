//! The `#[distributed_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

mod attributes;
mod boxed;
mod duration;
mod expand;
mod function;
mod hazards;
mod key;
mod literal;
mod misuse;
mod options;
mod output;
mod parameters;
mod request;
mod spelling;
mod template;
mod warning;

use proc_macro::TokenStream;

// Its example needs `lock-runtime`, so `tests/ui` compiles it.
#[cfg_attr(not(doctest), doc = include_str!("distributed_lock.md"))]
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let expansion = expand::expand(options.into(), item.clone().into());
    let expansion = expansion.unwrap_or_else(|error| misuse::report(error, item.into()));
    expansion.into()
}
