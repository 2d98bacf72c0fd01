//! Recognises what `#[async_trait]` has made of an async method, since it expands first.

use syn::token::Paren;
use syn::visit_mut::VisitMut;
use syn::{
    AssocType, Block, Expr, ExprCall, FnArg, Ident, Local, Pat, Signature, Stmt, Type, parse_quote,
};

use crate::function::Function;
use crate::parameters::Parameter;

/// `fn f(…) -> Pin<Box<dyn Future<Output = #output>>> { #pin(async move #work) }`
pub(crate) struct BoxedFuture {
    pub(crate) output: Type,
    pub(crate) pin: Box<Expr>,
    pub(crate) parentheses: Paren,
    pub(crate) work: Block,
    pub(crate) parameters: Vec<Parameter>,
}

impl BoxedFuture {
    /// Any other statement beside the future would run outside the lock, so none is accepted.
    pub(crate) fn recognise(function: &Function) -> Option<Self> {
        let ExprCall {
            func: pin,
            paren_token: parentheses,
            args,
            ..
        } = syn::parse2(function.body.clone()).ok()?;
        let Expr::Path(callee) = &*pin else {
            return None;
        };
        let names: Vec<_> = callee
            .path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        let Some(Expr::Async(future)) = args.into_iter().next() else {
            return None;
        };
        if names.last_chunk()? != &["Box", "pin"] || future.capture.is_none() {
            return None;
        }
        let mut output = FutureOutput(None);
        output.visit_return_type_mut(&mut function.signature.output.clone());
        let mut work = future.block;
        let parameters = recover_parameters(&function.signature, &mut work);
        Some(Self {
            output: output.0?,
            pin,
            parentheses,
            work,
            parameters,
        })
    }
}

struct FutureOutput(Option<Type>);

impl VisitMut for FutureOutput {
    fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
        if binding.ident == "Output" {
            self.0.get_or_insert_with(|| binding.ty.clone());
        }
    }
}

// Input:
//     fn f(id: u64, __arg1: (A, B))
//     let id = id;
//     let (a, b) = { let __arg1 = __arg1; __arg1 };
//
// Output:
//     `id` as it is, and `(a, b)` as held by `__arg1`
fn recover_parameters(signature: &Signature, work: &mut Block) -> Vec<Parameter> {
    let recover = |input: &FnArg| {
        let mut parameter = Parameter::as_written(input);
        if let FnArg::Typed(typed) = input
            && let Pat::Ident(name) = &*typed.pat
        {
            let mut rebinding = Rebinding {
                argument: &name.ident,
                pattern: None,
            };
            rebinding.visit_block_mut(work);
            if let Some(pattern) = rebinding.pattern
                && name.ident.to_string().starts_with("__arg")
            {
                parameter = parameter.held_by(name.ident.clone(), pattern);
            }
        }
        parameter
    };
    signature.inputs.iter().map(recover).collect()
}

/// Finds the `let` that moves an argument into the future, however deep `#[instrument]` put it.
struct Rebinding<'a> {
    argument: &'a Ident,
    pattern: Option<Pat>,
}

impl VisitMut for Rebinding<'_> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        for index in 0..block.stmts.len() {
            match &mut block.stmts[index] {
                _ if self.pattern.is_some() => return,
                Stmt::Local(local) if moves(local, self.argument) => {
                    self.pattern = Some(local.pat.clone());
                    // A parameter that only the key uses is still used.
                    let uses = Parameter::new(&local.attrs, local.pat.clone()).use_bindings();
                    block.stmts.insert(index + 1, parse_quote!({ #uses }));
                }
                other => self.visit_stmt_mut(other),
            }
        }
    }
}

fn moves(local: &Local, argument: &Ident) -> bool {
    let init = local.init.as_ref();
    init.is_some_and(|init| init.diverge.is_none() && yields(&init.expr, argument))
}

fn yields(value: &Expr, name: &Ident) -> bool {
    match value {
        Expr::Path(path) => path.path.is_ident(name),
        Expr::Block(block) => {
            matches!(block.block.stmts.last(), Some(Stmt::Expr(last, None)) if yields(last, name))
        }
        _ => false,
    }
}
