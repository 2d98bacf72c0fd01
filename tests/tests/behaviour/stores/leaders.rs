//! Leader election.

use std::future::pending;
use std::time::Duration;

use lock_runtime::{ErrorKind, Leader, LockClient, LockError, Observer};
use lock_tests::witness::assert_rising;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::stage::{
    LEASE, MOMENT, SCHEDULING, SOON, Stage, assert_free, assert_held, failure, soon,
};

/// What a candidate's bodies have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Began(u64),
    Dropped,
}

/// A campaign for the key `k`, whose body never ends by itself.
pub struct Candidate {
    events: mpsc::UnboundedReceiver<Event>,
    pub campaign: JoinHandle<Result<(), LockError>>,
}

impl Candidate {
    pub fn start(client: &LockClient, value: &str, ttl: Duration) -> Self {
        struct Body(mpsc::UnboundedSender<Event>);
        impl Drop for Body {
            fn drop(&mut self) {
                let _ = self.0.send(Event::Dropped);
            }
        }
        let (sender, events) = mpsc::unbounded_channel();
        let campaign = client.leader("k").value(value).ttl(ttl).run(move |term| {
            let body = Body(sender.clone());
            async move {
                let _ = body.0.send(Event::Began(term.fencing_token()));
                let _body = body;
                pending().await
            }
        });
        Self {
            events,
            campaign: tokio::spawn(campaign),
        }
    }

    /// Waits until it leads, and gives its term.
    pub async fn elected(&mut self) -> u64 {
        match self.events.recv().await {
            Some(Event::Began(term)) => term,
            other => panic!("it was not elected: {other:?}"),
        }
    }

    pub async fn deposed(&mut self) {
        assert_eq!(self.events.recv().await, Some(Event::Dropped));
    }

    /// What it has done since it was last asked.
    pub fn news(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.events.try_recv().ok()).collect()
    }
}

/// The next leader that an observer names, past any vacancy.
pub async fn next_leader(observer: &mut Observer) -> Leader {
    loop {
        if let Some(leader) = observer.next().await.unwrap() {
            return leader;
        }
    }
}

pub async fn one_candidate_leads_and_the_next_takes_over_when_it_stops(stage: Stage) {
    let [a, b, c] = stage.clients().await;
    // Within half of this, a hand-over is not an expiry.
    let ttl = 2 * SOON;
    let mut first = Candidate::start(&a, "a", ttl);
    let mut terms = vec![first.elected().await];
    let mut second = Candidate::start(&b, "b", ttl);
    stage.await_waiters(&c, "k", 1).await;
    assert_held(&c, "k").await;
    assert_eq!(second.news(), []);

    // The grace must not delay a leader that has not called `stopping`.
    soon(a.shutdown(ttl)).await;
    terms.push(soon(second.elected()).await);
    assert_eq!(first.news(), [Event::Dropped]);
    assert_eq!(
        failure(first.campaign.await.unwrap()),
        Some(ErrorKind::Closed)
    );

    let mut third = Candidate::start(&b, "b again", ttl);
    sleep(MOMENT).await;
    second.campaign.abort();
    terms.push(soon(third.elected()).await);
    assert_eq!(second.news(), [Event::Dropped]);
    let info = c.inspect("k").await.unwrap().unwrap();
    assert_eq!(
        (info.value(), info.fencing_token()),
        (Some("b again"), Some(terms[2]))
    );

    let returns = tokio::spawn(c.leader("k").run(async |term| term.fencing_token()));
    third.campaign.abort();
    terms.push(soon(returns).await.unwrap().unwrap());
    assert_rising(&terms);
    assert_free(&b, "k").await;
    stage.assert_nothing_left().await;
}

pub async fn a_leader_that_heeds_stopping_finishes_its_batch_before_the_next_begins(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let (finish, finished) = std::sync::mpsc::channel();
    let (mut finished, began) = (Some(finished), Notify::new());
    let campaign = client.leader("k").run(|term| {
        let (stopping, finished) = (term.stopping(), finished.take().unwrap());
        began.notify_one();
        async {
            let batch = spawn_blocking(move || finished.recv()).await;
            stopping.await;
            batch.unwrap()
        }
    });
    let operator = async {
        began.notified().await;
        let mut next = Candidate::start(&rival, "next", SOON);
        stage.await_waiters(&rival, "k", 1).await;
        tokio::join!(client.shutdown(2 * SOON), async {
            sleep(3 * MOMENT).await;
            assert_eq!(next.news(), [], "it began beside the batch");
            finish.send("done").unwrap();
            next.elected().await;
        });
    };
    let (outcome, ()) = soon(async { tokio::join!(campaign, operator) }).await;
    assert_eq!(outcome.unwrap(), Ok("done"));
}

pub async fn a_leader_outlasts_its_ttl_and_campaigns_again_after_a_loss(stage: Stage) {
    let [client, operator] = stage.clients().await;
    let mut candidate = Candidate::start(&client, "a", LEASE);
    let first = candidate.elected().await;
    sleep(LEASE + MOMENT).await;
    assert_eq!(candidate.news(), []);
    let leader = operator.observe("k").next().await.unwrap().unwrap();
    assert_eq!((leader.value(), leader.fencing_token()), ("a", first));

    assert!(operator.force_release("k").await.unwrap());
    soon(candidate.deposed()).await;
    assert_rising(&[first, soon(candidate.elected()).await]);
}

pub async fn an_observer_gives_the_present_state_and_then_each_change(stage: Stage) {
    let [client, watcher] = stage.clients().await;
    let mut observer = watcher.observe("k");
    let in_time = Duration::from_secs(1) + SCHEDULING;
    assert_eq!(observer.next().await.unwrap(), None);
    let longest = "é".repeat(512);
    for value in ["10.0.0.7:8080", "", "a\nb 'c' \"d\" \\ %41 \0 .s", &longest] {
        assert!(timeout(MOMENT / 3, observer.next()).await.is_err());
        let mut candidate = Candidate::start(&client, value, SOON);
        let term = candidate.elected().await;
        let leader = timeout(in_time, observer.next()).await.unwrap();
        let leader = leader.unwrap().unwrap();
        assert_eq!((leader.value(), leader.fencing_token()), (value, term));
        assert_eq!(leader.holder().pid(), std::process::id());
        assert_eq!(watcher.observe("k").next().await.unwrap(), Some(leader));

        candidate.campaign.abort();
        let vacancy = timeout(in_time, observer.next()).await.unwrap();
        assert_eq!(vacancy.unwrap(), None);
    }
    stage.assert_nothing_left().await;
}
