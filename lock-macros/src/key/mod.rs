//! Writes the code that turns a call's values into its keys.

mod lookalike;
mod values;

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, Ident, LitStr, Path, Result};

use self::values::{Values, Variable};
use crate::options::Options;
use crate::template::{self, Piece, Placeholder};

const MAX_KEY_BYTES: usize = 1024;

pub(crate) struct KeyCode {
    /// An expression that gives the call's keys.
    pub(crate) keys: TokenStream,
    /// Statements that make the compiler warn of suspect text in the templates.
    pub(crate) warnings: TokenStream,
}

// Input:
//     ["order:<req.id>", "sku:<..skus>"]
//
// Output:
//     match (&req.id, &skus) { (value0, value1) => {
//         let mut list = KeyList::new();
//         list.push(format_args!("order:{}", value0));
//         list.spread(format_args!("sku:"), value1.items(), …, format_args!(""));
//         list.finish()
//     }}
pub(crate) fn build(options: &Options, parameters: &[Ident]) -> Result<KeyCode> {
    let runtime = &options.runtime;
    let mut values = Values::new(&options.with, parameters);
    let (mut templates, mut warnings) = (Vec::new(), TokenStream::new());
    for literal in &options.keys {
        let pieces = template::parse(&literal.value())
            .map_err(|mistake| Error::new(literal.span(), mistake))?;
        warnings.extend(lookalike::check(&pieces, &values.names(), literal.span())?);
        templates.push(Template::new(&pieces, literal, &mut values, runtime)?);
    }
    let keys = match &*templates {
        [Template::One(key)] => quote!(#runtime::__private::one_key(#key)),
        _ => {
            let additions = templates.iter().map(Template::add_to_list);
            quote_spanned! {Span::mixed_site()=> {
                let mut __list = #runtime::__private::KeyList::default();
                #(#additions;)*
                __list.finish()
            }}
        }
    };
    let keys = values.evaluate_around(keys)?;
    Ok(KeyCode { keys, warnings })
}

/// The code for one template.
enum Template {
    /// A `format_args!`.
    One(TokenStream),
    Spread {
        before: TokenStream,
        items: Items,
        after: TokenStream,
    },
}

struct Items {
    iterator: TokenStream,
    /// A closure that writes one of them.
    write: TokenStream,
    imports: TokenStream,
}

impl Template {
    fn new(
        pieces: &[Piece],
        literal: &LitStr,
        values: &mut Values,
        runtime: &Path,
    ) -> Result<Self> {
        let span = Span::mixed_site().located_at(literal.span());
        let (mut text, mut text_bytes, mut spread) = (Text::default(), 0, None);
        for piece in pieces {
            match piece {
                Piece::Text(plain) => {
                    text_bytes += plain.len();
                    text.format += &plain.replace('{', "{{").replace('}', "}}");
                }
                Piece::Placeholder(placeholder) => {
                    let variable = values.variable_for(placeholder, literal.span())?;
                    if placeholder.is_spread {
                        let items = Items::new(placeholder, &variable, span, runtime);
                        spread = Some((std::mem::take(&mut text).arguments(), items));
                    } else {
                        text.format += "{}";
                        let value = display(placeholder, &variable.place(span), span, runtime);
                        text.values.push(value);
                    }
                }
            }
        }
        if text_bytes > MAX_KEY_BYTES {
            let message = format!(
                "the key has at least {text_bytes} bytes; shorten it to {MAX_KEY_BYTES} or fewer"
            );
            return Err(Error::new(literal.span(), message));
        }
        Ok(match spread {
            None => Self::One(text.arguments()),
            Some((before, items)) => Self::Spread {
                before,
                items,
                after: text.arguments(),
            },
        })
    }

    fn add_to_list(&self) -> TokenStream {
        match self {
            Self::One(key) => quote_spanned!(Span::mixed_site()=> __list.push(#key)),
            Self::Spread {
                before,
                items:
                    Items {
                        iterator,
                        write,
                        imports,
                    },
                after,
            } => quote_spanned! {Span::mixed_site()=> {
                #imports
                __list.spread(#before, #iterator, #write, #after);
            }},
        }
    }
}

impl Items {
    fn new(placeholder: &Placeholder, variable: &Variable, span: Span, runtime: &Path) -> Self {
        let value = variable.place(span);
        let item = display(placeholder, &quote_spanned!(span=> __item), span, runtime);
        Self {
            iterator: quote_spanned!(span=> #value.__items()),
            write: quote_spanned!(span=> |__item, __text| __text.write_fmt(::core::format_args!("{}", #item))),
            imports: quote!(use #runtime::__private::{ByReference as _, ByValue as _};),
        }
    }
}

/// A format string and its values.
#[derive(Default)]
struct Text {
    format: String,
    values: Vec<TokenStream>,
}

impl Text {
    fn arguments(self) -> TokenStream {
        let Self { format, values } = self;
        quote!(::core::format_args!(#format #(, #values)*))
    }
}

/// Borrows the value through a trait of its own, whose error can name the placeholder: stable
/// Rust can't point inside a literal.
fn display(
    placeholder: &Placeholder,
    value: &TokenStream,
    span: Span,
    runtime: &Path,
) -> TokenStream {
    let (subject, label) = if placeholder.is_spread {
        let label = "implement `Display` for it, or map the items in `with(name = …)`";
        ("an item of ", label.to_owned())
    } else {
        let spread = Placeholder {
            is_spread: true,
            ..placeholder.clone()
        };
        let label = format!(
            "name a field or method that has it, or write `{spread}` for a key for each item"
        );
        ("", label)
    };
    let message =
        format!("{subject}`{placeholder}` is a `{{Self}}`, which doesn't implement `Display`");
    let shown = quote_spanned! {span=> ({
        #[diagnostic::on_unimplemented(message = #message, label = #label)]
        trait __KeyPart: ::core::fmt::Display {}
        #[diagnostic::do_not_recommend]
        impl<T: ::core::fmt::Display + ?::core::marker::Sized> __KeyPart for T {}
        fn __key_part<'a, T>(value: &'a &T) -> &'a dyn ::core::fmt::Display
        where
            T: __KeyPart + ?::core::marker::Sized,
        {
            value
        }
        __key_part
    })(&&#value)};
    if placeholder.is_hashed {
        quote_spanned!(span=> #runtime::__private::Sha256(#shown))
    } else {
        shown
    }
}
