//! Leaders that are paused, cut off, or left without their store.

use lock_tests::proxy::Flow;
use lock_tests::wait::PATIENCE;
use lock_tests::witness::assert_rising;
use tokio::time::sleep;

use super::leaders::{Candidate, Event, next_leader};
use super::network::TIMEOUT;
use super::processes::{KEY, entry, lease};
use crate::stage::{LEASE, MOMENT, Stage, soon};

pub async fn a_leader_that_wakes_after_its_lease_never_resumes_its_term(stage: Stage) {
    let mut observer = stage.client().await.observe(KEY);
    let mut paused = stage.worker(&["lead", "1", &lease(), "first"]);
    let (first, _) = entry(&mut paused).await;
    let mut standby = stage.worker(&["lead", "1", &lease(), "second"]);
    assert_eq!(next_leader(&mut observer).await.holder().pid(), paused.id());

    paused.pause();
    let (second, _) = entry(&mut standby).await;
    paused.tell("go on");
    paused.resume();
    assert_eq!(paused.line().await.unwrap(), "deposed");
    let leader = next_leader(&mut observer).await;
    assert_eq!((leader.value(), leader.fencing_token()), ("second", second));

    standby.kill();
    assert_rising(&[first, second, entry(&mut paused).await.0]);
}

pub async fn a_silent_store_stops_the_leader_before_another_begins(stage: Stage) {
    let (proxy, client) = stage.proxied(PATIENCE).await;
    let rival = stage.client().await;
    let mut observer = client.observe("k");
    let mut cut_off = Candidate::start(&client, "cut off", LEASE);
    let first = cut_off.elected().await;
    assert_eq!(next_leader(&mut observer).await.value(), "cut off");
    let mut standby = Candidate::start(&rival, "standby", LEASE);

    proxy.set_both(Flow::Hold);
    let stalled = tokio::spawn(async move { next_leader(&mut observer).await });
    let second = soon(standby.elected()).await;
    assert_eq!(cut_off.news(), [Event::Dropped]);

    proxy.heal();
    let leader = soon(stalled).await.unwrap();
    assert_eq!(
        (leader.value(), leader.fencing_token()),
        ("standby", second)
    );
    sleep(MOMENT).await;
    assert_eq!(cut_off.news(), []);
    standby.campaign.abort();
    assert_rising(&[first, second, soon(cut_off.elected()).await]);
}

pub async fn a_campaign_and_an_observer_wait_through_an_outage(stage: Stage) {
    let (proxy, client) = stage.proxied(TIMEOUT).await;
    let mut observer = client.observe("k");
    proxy.refuse();
    let mut candidate = Candidate::start(&client, "a", LEASE);
    let observes = tokio::spawn(async move { next_leader(&mut observer).await });
    sleep(TIMEOUT + MOMENT).await;
    assert_eq!(candidate.news(), []);
    proxy.heal();
    let term = candidate.elected().await;
    assert_eq!(soon(observes).await.unwrap().fencing_token(), term);
}
