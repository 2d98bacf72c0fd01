//! Reads and checks what stands between the attribute's parentheses.

mod mode;
mod with;
mod written;

use std::time::Duration;

use proc_macro2::Span;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Path, Result, parse_quote};

use self::mode::Mode;
pub(crate) use self::with::NamedValue;
use self::written::Written;
use crate::duration::DurationValue;

// The runtime checks the same limits for values that only it gets to see.
const DEFAULT_TTL: Duration = Duration::from_secs(30);
const SHORTEST_TTL: Duration = Duration::from_millis(100);
const SHORTEST_HOLD: Duration = Duration::from_millis(1);

/// An option that is `None` keeps the runtime's default.
pub(crate) struct Options {
    pub(crate) keys: Vec<LitStr>,
    pub(crate) with: Vec<NamedValue>,
    pub(crate) when: Option<Expr>,
    pub(crate) waiting: Waiting,
    pub(crate) mode: Mode,
    pub(crate) ttl: Option<DurationValue>,
    pub(crate) wait: Option<Wait>,
    pub(crate) watchdog: Option<bool>,
    pub(crate) max_hold: Option<DurationValue>,
    pub(crate) min_hold: Option<DurationValue>,
    /// A variant of `OnLost`.
    pub(crate) on_lost: Option<Ident>,
    pub(crate) cancel_delay: Option<DurationValue>,
    pub(crate) fair: Option<bool>,
    pub(crate) reentrant: Option<bool>,
    /// A variant of `ReleaseMode`.
    pub(crate) release: Option<Ident>,
    pub(crate) on_busy: Option<Expr>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) client: Option<Expr>,
    pub(crate) runtime: Path,
}

/// How the function waits for its lock.
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Async,
    /// With the place where the option stands.
    Blocking(Span),
}

pub(crate) enum Wait {
    Forever,
    AtMost(Box<DurationValue>),
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut written: Vec<Written> = Vec::new();
        let mut with = Vec::new();
        while !input.is_empty() {
            if with::is_next(input) {
                with::parse_into(&mut with, input)?;
                continue;
            }
            let option: Written = input.parse()?;
            if written.iter().any(|earlier| earlier.name == option.name) {
                return Err(option.repeated());
            }
            written.push(option);
        }
        let get = |name: &str| written.iter().find(|option| option.name == name);
        let duration = |name, shortest| {
            get(name)
                .map(|option| option.duration(shortest))
                .transpose()
        };
        let choice = |name, choices| get(name).map(|option| option.choice(choices)).transpose();
        let key = get("key").ok_or_else(|| {
            Error::new(
                Span::call_site(),
                "the lock needs a key; add `key = \"order:<id>\"`",
            )
        })?;
        let waiting = match get("blocking") {
            Some(option) if option.flag()? => Waiting::Blocking(option.name.span()),
            _ => Waiting::Async,
        };
        if let (Waiting::Blocking(_), Some(on_lost)) = (waiting, get("on_lost"))
            && on_lost.is("cancel")
        {
            let message = "a blocking body can't be cancelled; remove `on_lost`, and have the body \
                           call `check()` on the handle from `lock_runtime::current()`";
            return Err(Error::new_spanned(&on_lost.value, message));
        }
        if let (Waiting::Blocking(_), Some(delay)) = (waiting, get("cancel_delay")) {
            let message = "a blocking body can't be cancelled; remove `cancel_delay`";
            return Err(Error::new(delay.name.span(), message));
        }
        let options = Self {
            keys: key.templates()?,
            with,
            when: get("when").map(Written::condition).transpose()?,
            waiting,
            mode: Mode::new(get("shared"), get("limit"), get("weight"))?,
            ttl: duration("ttl", SHORTEST_TTL)?,
            wait: get("wait").map(Written::wait).transpose()?,
            watchdog: get("watchdog").map(Written::flag).transpose()?,
            max_hold: duration("max_hold", SHORTEST_HOLD)?,
            min_hold: duration("min_hold", SHORTEST_HOLD)?,
            on_lost: choice("on_lost", [("cancel", "Cancel"), ("continue", "Continue")])?,
            cancel_delay: duration("cancel_delay", Duration::ZERO)?,
            fair: get("fair").map(Written::flag).transpose()?,
            reentrant: get("reentrant").map(Written::flag).transpose()?,
            release: choice(
                "release",
                [("await", "Await"), ("background", "Background")],
            )?,
            on_busy: get("on_busy").map(|option| option.value.clone()),
            on_error: get("on_error")
                .map(|option| option.code("a function or closure"))
                .transpose()?,
            client: get("client")
                .map(|option| option.code("a `LockClient`"))
                .transpose()?,
            runtime: get("crate")
                .map_or_else(|| Ok(parse_quote!(::lock_runtime)), Written::path)?,
        };
        options.refuse_contradictions()?;
        Ok(options)
    }
}

impl Options {
    fn refuse_contradictions(&self) -> Result<()> {
        let Some(max_hold) = &self.max_hold else {
            return Ok(());
        };
        let longer = |a: Option<Duration>, b| a.zip(b).is_some_and(|(a, b)| a > b);
        if let Some(min_hold) = &self.min_hold
            && longer(min_hold.known, max_hold.known)
        {
            let message = "`min_hold` is longer than `max_hold`; shorten it, or raise `max_hold`";
            return Err(Error::new_spanned(&min_hold.written, message));
        }
        let ttl = self.ttl.as_ref().map_or(Some(DEFAULT_TTL), |ttl| ttl.known);
        if self.watchdog == Some(false) && longer(max_hold.known, ttl) {
            let message = "with `watchdog = false` the lock is lost when the ttl ends, before \
                           `max_hold`; raise `ttl`, or remove one of the two options";
            return Err(Error::new_spanned(&max_hold.written, message));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &str) -> Result<Options> {
        syn::parse_str(options)
    }

    #[test]
    fn a_list_has_at_most_1024_keys() {
        let list = |keys| parse(&format!("key = [{}]", "\"k\",".repeat(keys)));
        assert_eq!(list(1024).unwrap().keys.len(), 1024);
        assert!(list(1025).is_err_and(|error| error.to_string().contains("1 to 1024")));
    }

    #[test]
    fn accepts_values_at_their_limits() {
        for options in [
            r#"ttl = "100ms", wait = "24h", max_hold = "1ms","#,
            r#"ttl = "24h", wait = "0s", fair = true"#,
            r#"min_hold = "1m 30s", max_hold = "1.5m""#,
            r#"watchdog = false, max_hold = "30s""#,
            "limit = 65_536, weight = 65536u32, shared = false",
            "limit = 1, weight = known_at_run_time",
            r#"watchdog = false, max_hold = "1h", ttl = known_at_run_time"#,
        ] {
            let error = parse(&format!("key = \"k\", {options}")).err();
            assert_eq!(error.map(|error| error.to_string()), None, "{options}");
        }
    }
}
