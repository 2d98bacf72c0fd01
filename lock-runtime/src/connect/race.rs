//! Asking several servers the same thing, so that a silent one holds up nothing.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use crate::contract::{Failure, StoreError};

/// Attempts on several servers. Each starts when the one before it has had its head start, or
/// sooner if one fails. With a head start of zero they all start at once.
pub(crate) struct Race<S, F> {
    attempt: S,
    servers: usize,
    head_start: Duration,
    is_repeating: bool,
    started: usize,
    next_start: Instant,
    running: FuturesUnordered<F>,
    failure: Option<StoreError>,
}

impl<T, S, F> Race<S, F>
where
    S: FnMut(usize) -> F,
    F: Future<Output = Result<T, StoreError>>,
{
    /// `attempt` is called with each index in `0..servers`, in that order.
    pub(crate) fn new(servers: usize, head_start: Duration, attempt: S) -> Self {
        Self {
            attempt,
            servers,
            head_start,
            is_repeating: false,
            started: 0,
            next_start: Instant::now(),
            running: FuturesUnordered::new(),
            failure: None,
        }
    }

    /// While any server is silent, tries them all again with growing pauses, because the network
    /// may be back. The head start must not be zero, and the caller must limit the time.
    #[cfg_attr(not(feature = "etcd"), allow(dead_code))]
    pub(crate) fn repeating(mut self) -> Self {
        self.is_repeating = true;
        self
    }

    /// The first answer, or else the failure to report.
    #[cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]
    pub(crate) async fn first_success(&mut self) -> Result<T, StoreError> {
        let answer = self.next_success().await;
        let no_server = || StoreError::new(Failure::NotApplied, "no server is known");
        answer.ok_or_else(|| self.failure.take().unwrap_or_else(no_server))
    }

    /// The next answer, or `None` once every attempt has ended. It is safe to cancel.
    pub(crate) async fn next_success(&mut self) -> Option<T> {
        loop {
            let may_start = self.started < self.servers || self.goes_round_again();
            if may_start && self.next_start <= Instant::now() {
                self.start_next();
                continue;
            }
            let outcome = tokio::select! {
                Some(outcome) = self.running.next() => outcome,
                () = sleep_until(self.next_start), if may_start => continue,
                else => return None,
            };
            match outcome {
                Ok(answer) => return Some(answer),
                Err(_) if self.is_misconfigured() => {}
                Err(error) => self.failure = Some(error),
            }
            if self.started < self.servers {
                self.next_start = Instant::now();
            }
        }
    }

    /// The failure to report: the first that says what to fix, or else the latest.
    /// It is `None` if no attempt has failed.
    #[cfg_attr(not(any(feature = "redis", feature = "etcd")), allow(dead_code))]
    pub(crate) fn into_failure(self) -> Option<StoreError> {
        self.failure
    }

    fn start_next(&mut self) {
        self.running
            .push((self.attempt)(self.started % self.servers));
        self.started += 1;
        let full_rounds = (self.started / self.servers) as u32;
        self.next_start = Instant::now() + self.head_start * (1 + 2 * full_rounds);
    }

    fn goes_round_again(&self) -> bool {
        self.is_repeating && !self.running.is_empty() && !self.is_misconfigured()
    }

    fn is_misconfigured(&self) -> bool {
        self.failure.as_ref().is_some_and(StoreError::needs_mending)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::timeout;

    use super::*;

    const HEAD_START: Duration = Duration::from_millis(100);

    #[derive(Clone, Copy)]
    enum Server {
        Answers,
        Silent,
        Fails(Failure),
    }

    async fn ask(server: Server, index: usize) -> Result<usize, StoreError> {
        match server {
            Server::Answers => Ok(index),
            Server::Silent => pending().await,
            Server::Fails(failure) => Err(StoreError::new(failure, index.to_string())),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_costs_a_head_start_and_a_failed_one_nothing() {
        let down = Server::Fails(Failure::NotApplied);
        let servers = [down, Server::Silent, Server::Answers, Server::Answers];
        let began = Instant::now();
        let mut race = Race::new(4, HEAD_START, |index| ask(servers[index], index));
        assert_eq!(race.next_success().await, Some(2));
        assert_eq!(began.elapsed(), HEAD_START);
        assert_eq!(race.next_success().await, Some(3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_setting_is_reported_before_other_failures() {
        let servers = [Failure::Unknown, Failure::Config, Failure::Unknown].map(Server::Fails);
        let mut race = Race::new(3, HEAD_START, |index| ask(servers[index], index)).repeating();
        assert_eq!(race.next_success().await, None);
        assert_eq!(race.into_failure().unwrap().to_string(), "1");
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_repeating_race_asks_a_silent_server_again() {
        let race = || {
            let mut tries = [Server::Silent, Server::Answers].into_iter();
            Race::new(1, HEAD_START, move |index| {
                ask(tries.next().unwrap(), index)
            })
        };
        let limit = HEAD_START * 100;
        assert!(timeout(limit, race().next_success()).await.is_err());
        assert_eq!(race().repeating().next_success().await, Some(0));
    }
}
