//! Watches the bodies that run under one key.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Mode;

/// Panics when bodies overlap that must not, and records their tokens.
#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    inside: Vec<Mode>,
    most_inside: usize,
    visits: Vec<(Mode, u64)>,
}

impl Witness {
    /// A body that lasts long enough for another to run into it.
    pub async fn visit(&self, key: &str) {
        self.visit_as(Mode::Exclusive, key).await;
    }

    /// Like [`visit`](Self::visit), for a holder in any mode.
    pub async fn visit_as(&self, mode: Mode, key: &str) {
        self.stay_as(mode, key, tokio::time::sleep(Duration::from_millis(2)))
            .await;
    }

    /// A body that lasts as long as `work`.
    pub async fn stay(&self, key: &str, work: impl Future) {
        self.stay_as(Mode::Exclusive, key, work).await;
    }

    /// Like [`stay`](Self::stay), for a holder in any mode.
    pub async fn stay_as(&self, mode: Mode, key: &str, work: impl Future) {
        let lock = lock_runtime::held(key).expect("the key is held");
        self.enter(mode, lock.fencing_token());
        work.await;
        self.leave(mode);
    }

    /// Records that a body has begun.
    pub fn enter(&self, mode: Mode, token: u64) {
        let mut seen = self.0.lock();
        seen.inside.push(mode);
        let fit = Mode::fit_together(&seen.inside);
        assert!(fit, "two bodies overlap: {:?}", seen.inside);
        seen.most_inside = seen.most_inside.max(seen.inside.len());
        seen.visits.push((mode, token));
    }

    /// Records that a body has ended.
    pub fn leave(&self, mode: Mode) {
        let inside = &mut self.0.lock().inside;
        let index = inside.iter().position(|other| *other == mode);
        inside.remove(index.expect("the body had begun"));
    }

    /// The token of each visit, in order.
    pub fn tokens(&self) -> Vec<u64> {
        let visits = &self.0.lock().visits;
        visits.iter().map(|(_, token)| *token).collect()
    }

    /// The most bodies that were inside at once.
    pub fn most_inside(&self) -> usize {
        self.0.lock().most_inside
    }

    /// Panics unless an exclusive holder's token was above all earlier ones, and every token was
    /// above those of the earlier exclusive holders.
    #[track_caller]
    pub fn assert_tokens_fence(&self) {
        let (mut highest, mut highest_exclusive) = (0, 0);
        let visits = &self.0.lock().visits;
        for (index, &(mode, token)) in visits.iter().enumerate() {
            let is_exclusive = mode == Mode::Exclusive;
            let floor = if is_exclusive {
                highest
            } else {
                highest_exclusive
            };
            assert!(
                token > floor,
                "the last token is too low: {:?}",
                &visits[..=index]
            );
            highest = highest.max(token);
            if is_exclusive {
                highest_exclusive = token;
            }
        }
    }
}

/// Panics unless the tokens rise strictly, and fit in 53 bits.
#[track_caller]
pub fn assert_rising(tokens: &[u64]) {
    assert!(
        tokens.is_sorted_by(|a, b| a < b),
        "tokens rise strictly: {tokens:?}"
    );
    assert!(
        tokens.iter().all(|token| *token < 1 << 53),
        "tokens fit in 53 bits: {tokens:?}"
    );
}
