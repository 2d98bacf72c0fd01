//! Following the primary that a group of sentinels names.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::connect::race::Race;
use crate::connect::socket::Target;
use crate::connect::task::Task;
use crate::connect::url::Address;
use crate::contract::StoreError;
use crate::stores::redis::dialer::Dialer;
use crate::stores::redis::link::Link;
use crate::stores::redis::node::{Node, NodeMaker};
use crate::stores::redis::role::Role;
use crate::stores::redis::subscription::Subscription;

/// Each sentinel is asked this often, and also after a failure or an announced fail-over.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// The shortest pause between two questions to one sentinel.
const ASK_AT_MOST_EVERY: Duration = Duration::from_millis(100);
/// How long the first sentinel's answer waits for others, which may know of a later fail-over.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(200);
/// If requests fail and no sentinel has reported the current epoch for this long, a lower epoch is
/// accepted. The sentinels may have been set up anew, which starts their epochs again.
const EPOCH_LASTS: Duration = Duration::from_secs(10);

pub(in crate::stores::redis) struct Sentinel {
    shared: Arc<Shared>,
    _watchers: Vec<(Task, Subscription)>,
}

struct Shared {
    maker: NodeMaker,
    current: Mutex<Current>,
    subscription_target: watch::Sender<Target>,
    ask_now: Notify,
}

struct Current {
    node: Arc<Node>,
    epoch: u64,
    reported: Instant,
    /// A request has failed since the last report.
    failing: bool,
}

/// One sentinel's answer. Each fail-over raises the epoch.
struct Report {
    epoch: u64,
    primary: Target,
}

impl Sentinel {
    pub(in crate::stores::redis) async fn discover(
        sentinels: Vec<Address>,
        name: &str,
        dialer: &Dialer,
        maker: NodeMaker,
    ) -> Result<Self, StoreError> {
        let link = |address| Link::new(Target::Tcp(address), dialer, Role::Any);
        let links: Vec<_> = sentinels.into_iter().map(link).collect();
        let Report { epoch, primary } = first_report(&links, name).await?;
        let shared = Arc::new(Shared {
            current: Mutex::new(Current {
                node: maker.node(primary.clone(), Role::Primary),
                epoch,
                reported: Instant::now(),
                failing: false,
            }),
            maker,
            subscription_target: watch::Sender::new(primary),
            ask_now: Notify::new(),
        });
        let watch = |link: Link| {
            let (target, told) = (watch::channel(link.target().clone()).1, shared.clone());
            let on_switch = move |_: &[u8]| told.ask_now.notify_waiters();
            let switches = Subscription::start(target, dialer, b"+switch-master".into(), on_switch);
            (
                Task::spawn(shared.clone().follow(link, name.to_owned())),
                switches,
            )
        };
        let _watchers = links.into_iter().map(watch).collect();
        Ok(Self { shared, _watchers })
    }

    pub(super) fn primary(&self) -> Arc<Node> {
        self.shared.current.lock().node.clone()
    }

    pub(super) fn recheck(&self) {
        self.shared.current.lock().failing = true;
        self.shared.ask_now.notify_waiters();
    }

    pub(super) fn subscription_target(&self) -> watch::Receiver<Target> {
        self.shared.subscription_target.subscribe()
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, sentinel: Link, name: String) {
        let mut told = Box::pin(self.ask_now.notified());
        loop {
            sleep(ASK_AT_MOST_EVERY).await;
            let _ = timeout(ASK_EVERY, &mut told).await;
            told.set(self.ask_now.notified());
            if let Ok(report) = ask(&sentinel, &name).await {
                self.adopt(report);
            }
        }
    }

    fn adopt(&self, Report { epoch, primary }: Report) {
        let mut current = self.current.lock();
        let void = current.failing && current.reported.elapsed() > EPOCH_LASTS;
        if epoch < current.epoch && !void {
            return;
        }
        if *current.node.link.target() != primary {
            current.node = self.maker.node(primary.clone(), Role::Primary);
            self.subscription_target.send_replace(primary);
        }
        (current.epoch, current.reported, current.failing) = (epoch, Instant::now(), false);
    }
}

async fn first_report(sentinels: &[Link], name: &str) -> Result<Report, StoreError> {
    let mut race = Race::new(sentinels.len(), Duration::ZERO, |index| {
        ask(&sentinels[index], name)
    });
    let mut latest = race.first_success().await?;
    let deadline = Instant::now() + WAIT_FOR_OTHERS;
    while let Ok(Some(other)) = timeout_at(deadline, race.next_success()).await {
        if other.epoch > latest.epoch {
            latest = other;
        }
    }
    Ok(latest)
}

async fn ask(sentinel: &Link, name: &str) -> Result<Report, StoreError> {
    let question = |what| redis::cmd("SENTINEL").arg(what).arg(name).take();
    let (for_epoch, for_address) = (question("MASTER"), question("GET-MASTER-ADDR-BY-NAME"));
    // In this order the address is no older than the epoch. During a fail-over only the second
    // question names the new primary.
    let (fields, address) = tokio::join!(
        biased;
        sentinel.ask::<HashMap<String, String>>(&for_epoch),
        sentinel.ask::<Option<(String, u16)>>(&for_address),
    );
    let at = sentinel.target();
    let address = address.map_err(|error| {
        if !error.needs_mending() {
            return error;
        }
        let hint = "is it a sentinel, and does it need `sentinel_user` or `sentinel_password`?";
        error.clone().with_message(format!("{error}; {hint}"))
    });
    let (host, port) = address?.ok_or_else(|| {
        StoreError::config(format!(
            "the sentinel at {at} knows no primary named {name:?}"
        ))
    })?;
    let epoch = fields?
        .get("config-epoch")
        .and_then(|epoch| epoch.parse().ok());
    Ok(Report {
        epoch: epoch.unwrap_or_default(),
        primary: Target::Tcp(Address { host, port }),
    })
}
