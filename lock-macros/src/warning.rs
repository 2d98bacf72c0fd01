//! Compiler warnings.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Ident;

/// A statement that draws a warning at `place`. The compiler shows `subject` before the `note`.
///
/// On stable Rust, a macro can warn only by using something deprecated. `warn(warnings)` keeps it a
/// warning under `deny(warnings)`, since the code may be in use as it is.
pub(crate) fn warn(subject: &str, note: &str, place: Span) -> TokenStream {
    let name = Ident::new(subject, Span::mixed_site().located_at(place));
    let usage = quote_spanned!(name.span()=> #name!());
    quote! {
        #[warn(warnings)]
        let () = {
            #[deprecated(note = #note)]
            macro_rules! #name { () => { () } }
            #usage
        };
    }
}
