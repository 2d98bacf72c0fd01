//! A batch of requests, and how a store answers them.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Request, StoreError};

type Answered<'a, R> = (&'a R, Result<<R as Request>::Answer, StoreError>);
type Sink<R> = Box<dyn for<'a> Fn(&mut dyn Iterator<Item = Answered<'a, R>>) + Send + Sync>;

/// Requests that a store answers as it learns each outcome, so that a slow one holds up no other.
pub(crate) struct Calls<R: Request> {
    requests: Vec<R>,
    answered: Vec<AtomicBool>,
    sink: Sink<R>,
}

impl<R: Request> Calls<R> {
    pub(crate) fn new(
        requests: Vec<R>,
        sink: impl for<'a> Fn(&mut dyn Iterator<Item = Answered<'a, R>>) + Send + Sync + 'static,
    ) -> Self {
        let answered = requests.iter().map(|_| AtomicBool::new(false)).collect();
        Self {
            requests,
            answered,
            sink: Box::new(sink),
        }
    }

    /// Answers requests by their index. Only the first answer to each counts.
    ///
    /// The iterator runs under the engine's mutex, so it should do no more than yield values.
    pub(crate) fn answer(
        &self,
        answers: impl IntoIterator<Item = (usize, Result<R::Answer, StoreError>)>,
    ) {
        let mut fresh = answers
            .into_iter()
            .filter_map(|(index, answer)| {
                let first = !self.answered.get(index)?.swap(true, Ordering::Relaxed);
                first.then(|| (&self.requests[index], answer))
            })
            .peekable();
        if fresh.peek().is_some() {
            (self.sink)(&mut fresh);
        }
    }

    /// Fails every request that has no answer yet.
    pub(crate) fn fail_rest(&self, error: impl Fn() -> StoreError) {
        let open = |index: &usize| !self.answered[*index].load(Ordering::Relaxed);
        let mut shared = None;
        let rest = (0..self.len()).filter(open);
        self.answer(rest.map(|index| (index, Err(shared.get_or_insert_with(&error).clone()))));
    }

    /// Runs `attempt` on all requests at once, for a store that has no use for batches.
    pub(crate) async fn each<'a, F>(&'a self, attempt: impl Fn(&'a R) -> F)
    where
        F: Future<Output = Result<R::Answer, StoreError>>,
    {
        let mut attempts = FuturesUnordered::new();
        for (index, request) in self.requests.iter().enumerate() {
            let attempt = attempt(request);
            attempts.push(async move { (index, attempt.await) });
        }
        while let Some(answer) = attempts.next().await {
            self.answer([answer]);
        }
    }
}

impl<R: Request> Deref for Calls<R> {
    type Target = [R];

    fn deref(&self) -> &[R] {
        &self.requests
    }
}
