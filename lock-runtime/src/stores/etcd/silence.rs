//! Whether a member still answers.

use std::time::Duration;

use tokio::time::Instant;

/// A member may answer one kind of request while the other hangs, so each is timed by itself.
#[derive(Clone, Copy)]
pub(super) enum RequestKind {
    /// The leader answers it alone, from memory.
    KeepAlive,
    Other,
}

#[derive(Default)]
pub(super) struct SilenceTimer {
    /// For each kind: a request went out then, and none has come back since.
    asked_at: [Option<Instant>; 2],
    failed: bool,
}

impl SilenceTimer {
    pub(super) fn asked(&mut self, kind: RequestKind, now: Instant) {
        self.asked_at[kind as usize].get_or_insert(now);
    }

    pub(super) fn answered(&mut self, kind: RequestKind) {
        self.asked_at[kind as usize] = None;
    }

    pub(super) fn fail(&mut self) {
        self.failed = true;
    }

    /// Gives the member up for good if one kind of request has had no answer for `patience`.
    pub(super) fn fail_if_silent(&mut self, patience: Duration, now: Instant) {
        let mut unanswered = self.asked_at.iter().flatten();
        self.failed |= unanswered.any(|then| now - *then >= patience);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_ends_the_silence_of_its_own_kind_only() {
        let (start, patience) = (Instant::now(), Duration::from_secs(1));
        for (hung, answered, fails) in [
            (RequestKind::Other, RequestKind::KeepAlive, true),
            (RequestKind::KeepAlive, RequestKind::Other, true),
            (RequestKind::Other, RequestKind::Other, false),
            (RequestKind::KeepAlive, RequestKind::KeepAlive, false),
        ] {
            let mut silence = SilenceTimer::default();
            silence.asked(hung, start);
            silence.asked(answered, start + patience / 2);
            silence.answered(answered);
            silence.fail_if_silent(patience, start + patience / 2);
            assert!(!silence.has_failed());
            silence.fail_if_silent(patience, start + patience);
            assert_eq!(silence.has_failed(), fails);
        }
    }
}
