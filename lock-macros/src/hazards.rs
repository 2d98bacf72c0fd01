//! Warns of a function that takes its lock, and yet is not protected as its author expects.

use proc_macro2::TokenStream;
use syn::spanned::Spanned;
use syn::{FnArg, GenericArgument, Path, PathArguments, PathSegment, Signature, Type};

use crate::options::Options;
use crate::warning::warn;

const OPEN_TRANSACTION: &str = "the caller commits this transaction after the lock is free, so the \
    next holder reads the old data; begin and commit it inside the locked function. If an outer \
    lock covers the commit, add `#[allow(deprecated)]` to the function";

const DEFAULT_WAIT: &str = "without `wait`, a call waits up to 60 s for `min_hold` to end, and then \
    runs the job again; add `wait = \"0s\"` to skip it, or write out the `wait` that is meant";

/// These hold their content, and leave the question of who owns it as it was.
const WRAPPERS: [&str; 6] = ["Box", "Mutex", "Option", "Pin", "RefCell", "RwLock"];
const SHARED_POINTERS: [&str; 2] = ["Arc", "Rc"];

/// Found in the name of a database's crate, and at the start of the names of its types.
const DATABASE_CRATES: [&str; 4] = ["mysql", "postgres", "rusqlite", "sqlx"];
const DATABASE_WORDS: [&str; 5] = ["Database", "Db", "MySql", "Pg", "Sqlite"];

/// Who has a value after the function has returned.
#[derive(Clone, Copy)]
enum Fate {
    /// Nobody: the function took it, and so commits it too.
    Consumed,
    /// The caller, who lent it mutably.
    LentMutably,
    /// The caller, who shares it or gets it as the result.
    Kept,
}

/// The statements that warn. `output` is the type that the body gives.
pub(crate) fn warnings(options: &Options, signature: &Signature, output: &Type) -> TokenStream {
    let inputs = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some((&*typed.ty, Fate::Consumed)),
        FnArg::Receiver(_) => None,
    });
    let mut warnings: TokenStream = inputs
        .chain([(output, Fate::Kept)])
        .filter_map(|(ty, fate)| open_transaction(ty, fate))
        .map(|name| warn("open_transaction", OPEN_TRANSACTION, name.ident.span()))
        .collect();
    if let (Some(min_hold), Some(_), None) = (&options.min_hold, &options.on_busy, &options.wait) {
        warnings.extend(warn("default_wait", DEFAULT_WAIT, min_hold.written.span()));
    }
    warnings
}

/// The transaction in a type, if it is still open after the call. A macro sees only names.
fn open_transaction(ty: &Type, fate: Fate) -> Option<&PathSegment> {
    match ty {
        Type::Group(group) => open_transaction(&group.elem, fate),
        Type::Paren(paren) => open_transaction(&paren.elem, fate),
        Type::Tuple(tuple) => tuple.elems.iter().find_map(|ty| open_transaction(ty, fate)),
        Type::Reference(reference) => match reference.mutability {
            Some(_) => open_transaction(&reference.elem, Fate::LentMutably),
            None => open_transaction(&reference.elem, Fate::Kept),
        },
        Type::Path(path) => in_path(&path.path, fate),
        _ => None,
    }
}

fn in_path(path: &Path, fate: Fate) -> Option<&PathSegment> {
    let last = path.segments.last()?;
    let name = last.ident.to_string();
    let content = |fate| {
        arguments(last).find_map(|argument| match argument {
            GenericArgument::Type(ty) => open_transaction(ty, fate),
            _ => None,
        })
    };
    if SHARED_POINTERS.contains(&&*name) {
        return content(Fate::Kept);
    }
    if WRAPPERS.contains(&&*name) || name.ends_with("Result") {
        return content(fate);
    }
    // A plain `&Transaction` is as likely a payment, and a plain `&mut Tx` a channel's sender.
    let is_named_so = name.ends_with("Transaction") || name.ends_with("Txn");
    let is_certain = (is_named_so || name.ends_with("Tx")) && is_of_a_database(path, last);
    let is_open = match fate {
        Fate::Consumed => false,
        Fate::LentMutably => is_named_so || is_certain,
        Fate::Kept => is_certain,
    };
    is_open.then_some(last)
}

/// A database's transaction borrows its connection, so a lifetime is a sign of one too.
fn is_of_a_database(path: &Path, last: &PathSegment) -> bool {
    let (first, name) = (path.segments[0].ident.to_string(), last.ident.to_string());
    arguments(last).any(|argument| matches!(argument, GenericArgument::Lifetime(_)))
        || DATABASE_CRATES.iter().any(|word| first.contains(word))
        || DATABASE_WORDS.iter().any(|word| name.starts_with(word))
}

fn arguments(segment: &PathSegment) -> impl Iterator<Item = &GenericArgument> {
    let list = match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    };
    list.into_iter().flatten()
}
