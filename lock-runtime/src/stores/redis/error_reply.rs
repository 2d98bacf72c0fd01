//! A server's error, whichever way its version words it.
//!
//! Redis 7 and Valkey pass on the error of a command in a script as it is. Redis 6 and Dragonfly
//! wrap it, as in `ERR Error running script (call to f_1a): @user_script:9: -READONLY You can't…`.

use redis::{ServerError, Value};

const SCRIPT: &str = "@user_script:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ErrorReply<'a> {
    pub code: &'a str,
    pub details: &'a str,
}

impl<'a> ErrorReply<'a> {
    pub(super) fn of(error: &'a ServerError) -> Self {
        Self::unwrap(error.code(), error.details().unwrap_or_default())
    }

    /// The refusal that a reply is, if it is one.
    pub(super) fn in_reply(reply: &'a Value) -> Option<Self> {
        match reply {
            Value::ServerError(error) => Some(Self::of(error)),
            _ => None,
        }
    }

    fn unwrap(code: &'a str, details: &'a str) -> Self {
        // An unknown command's error quotes its arguments.
        let details = details.split(", with args").next().unwrap_or_default();
        let wrapped = match code {
            // A script has caught the error and returned it.
            SCRIPT => details,
            "ERR" if details.starts_with("Error running script") => {
                details.rsplit(SCRIPT).next().unwrap_or_default()
            }
            _ => return Self { code, details },
        };
        let is_line_number = |c: char| c.is_ascii_digit() || matches!(c, ' ' | ':');
        let inner = wrapped.trim_start_matches(is_line_number);
        let coded = inner
            .strip_prefix('-')
            .and_then(|rest| rest.split_once(' '));
        let (code, details) = coded.unwrap_or(("ERR", inner));
        Self { code, details }
    }

    fn says(self, signs: &[&str]) -> bool {
        let details = self.details.to_ascii_lowercase();
        signs.iter().any(|sign| details.contains(sign))
    }

    /// Only a replica gives it.
    pub(super) fn is_from_replica(self) -> bool {
        matches!(self.code, "READONLY" | "MASTERDOWN")
            || self.details.starts_with("WAIT cannot be used with")
    }

    /// The connection has not logged in, or no longer counts as logged in.
    pub(super) fn needs_login(self) -> bool {
        matches!(self.code, "NOAUTH" | "WRONGPASS")
    }

    /// `AUTH` takes only a password, as before Redis 6.
    pub(super) fn knows_no_users(self) -> bool {
        self.says(&["wrong number of arguments"])
    }

    pub(super) fn knows_no_cluster(self) -> bool {
        self.says(&["cluster support disabled"])
    }

    /// The server hangs up after it.
    pub(super) fn is_farewell(self) -> bool {
        self.code == "DENIED" || self.says(&["max number of clients"])
    }

    /// It is due to the server's state of the moment, and comes before a script's first write.
    pub(super) fn is_temporary(self) -> bool {
        const CODES: [&str; 11] = [
            "READONLY",
            "LOADING",
            "BUSY",
            "MASTERDOWN",
            "CLUSTERDOWN",
            "TRYAGAIN",
            "MOVED",
            "ASK",
            "OOM",
            "NOREPLICAS",
            "MISCONF",
        ];
        CODES.contains(&self.code) || self.says(&["max number of clients"])
    }

    /// The user lacks a right, or the server a command.
    pub(super) fn is_forbidden(self) -> bool {
        let missing = ["unknown command", "unknown redis"];
        self.code == "NOPERM"
            || self.details.contains("ACL")
            || self.says(&["permissions", "can't run", "can't access"])
            || self.says(&missing)
    }

    /// The user has no right to one of the call's keys, so the script has not run.
    pub(super) fn is_about_key_rights(self) -> bool {
        self.code == "NOPERM" && self.says(&["permissions to access"])
    }

    /// The call has keys in several slots. Each proxy has its own words for it.
    pub(super) fn is_about_slots(self) -> bool {
        let signs = ["slot", "same server", "same node", "same shard"];
        self.code == "CROSSSLOT" || (self.code == "ERR" && self.says(&signs))
    }

    /// A script has met a key of the wrong type, or a value that it can't read.
    pub(super) fn is_about_damage(self) -> bool {
        let signs = [
            "attempt to ",
            "bad argument",
            "valid float",
            "not a float",
            "not an integer",
        ];
        self.code == "WRONGTYPE" || self.says(&signs)
    }

    /// A script may not write after it has read the clock, as was the rule before Redis 5.
    pub(super) fn is_too_old(self) -> bool {
        self.says(&["after non deterministic commands"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> ErrorReply<'_> {
        let (code, details) = line.split_once(' ').unwrap();
        ErrorReply::unwrap(code, details)
    }

    #[test]
    fn an_error_in_a_script_has_its_code_in_every_wording() {
        let call = "ERR Error running script (call to f_a8e0):";
        for code in ["READONLY", "OOM", "MISCONF", "NOREPLICAS"] {
            for line in [
                // Redis 6.2: raised, and returned by the script.
                format!("{call} @user_script:1: @user_script: 1: -{code} Not now."),
                format!("@user_script: 1: -{code} Not now.   (SET)"),
                // Dragonfly, Redis 7 and Valkey.
                format!("{call} @user_script:2: -{code} Not now."),
                format!("{code} Not now. script: a8e0, on @user_script:1."),
                format!("{code} Not now. script: on @user_script:1."),
            ] {
                let refusal = read(&line);
                assert_eq!(refusal.code, code, "{line}");
                assert!(refusal.details.starts_with("Not now."), "{line}");
                assert!(refusal.is_temporary() && !refusal.is_forbidden(), "{line}");
            }
        }
    }

    #[test]
    fn a_missing_right_or_command_is_recognised_in_every_wording() {
        for line in [
            "@user_script: 1: The user executing the script can't run this command (SET)",
            "ERR Error running script (call to f_19): @user_script:1: Unknown Redis command called",
            "ERR ACL failure in script: No permissions to access a key script: on @user_script:1.",
            "ERR Unknown command called from script script: on @user_script:1.",
            "NOPERM User default has no permissions to run the 'ping' command",
        ] {
            assert!(read(line).is_forbidden(), "{line}");
        }
    }

    #[test]
    fn a_server_that_replicates_scripts_verbatim_is_too_old() {
        let line = "@user_script: 17: Write commands not allowed after non deterministic commands.";
        assert!(read(line).is_too_old());
    }
}
