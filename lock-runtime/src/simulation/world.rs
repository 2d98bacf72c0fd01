//! Some clients and their store, on a runtime of their own whose clock is virtual.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::faulty_store::FaultyStore;
use super::journal::{self, Journal, Rule, note, require};
use super::server::Server;
use super::setup::Setup;
use super::time::{self, ms};
use crate::LockClient;
use crate::engine::{self, Engine};

/// A scenario that takes longer than this is stuck.
const HORIZON: Duration = ms(120_000);
/// Time for every lease, retry and stray message to run out.
const QUIET: Duration = ms(100_000);

pub(super) struct World {
    pub server: Arc<Server>,
    pub stores: Vec<Arc<FaultyStore>>,
    pub engines: Vec<Arc<Engine>>,
    pub clients: Vec<LockClient>,
    tasks: Mutex<Vec<JoinHandle<()>>>,
    meddled: AtomicBool,
}

/// Runs `scenario`, and then checks that nothing is left.
pub(super) fn simulate(
    seed: u64,
    with_history: bool,
    setup: impl FnOnce() -> Setup,
    scenario: impl AsyncFnOnce(&Arc<World>),
) -> Journal {
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    journal::record(with_history, || {
        runtime.block_on(async {
            time::restart();
            fastrand::seed(seed);
            let world = Arc::new(World::new(setup()));
            note(format_args!("{:?}", world.server.setup));
            let ended = timeout(HORIZON, scenario(&world)).await.is_ok();
            require(Rule::Progress, ended, format_args!("a call never ended"));
            sleep(QUIET).await;
            world.check_at_rest().await;
        });
    })
}

impl World {
    fn new(setup: Setup) -> Self {
        let server = Arc::new(Server::new(setup));
        let delivering = server.clone();
        tokio::spawn(async move { delivering.network.run().await });
        let (mut stores, mut engines, mut clients) = (Vec::new(), Vec::new(), Vec::new());
        for client in 0..setup.clients {
            let (store, wakes) = FaultyStore::new(client, server.clone());
            let settings = engine::Settings {
                unavailable_after: setup.unavailable_after,
                ..engine::Settings::new(setup.abilities, setup.timeout)
            };
            let engine = engine::start(Arc::new(store.clone()), wakes, settings, time::clock());
            let url = "memory://".parse().unwrap();
            clients.push(LockClient::new(engine.clone(), url, None));
            stores.push(store);
            engines.push(engine);
        }
        Self {
            server,
            stores,
            engines,
            clients,
            tasks: Mutex::default(),
            meddled: AtomicBool::new(false),
        }
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().push(tokio::spawn(task));
    }

    /// Waits for all spawned tasks, and for those that they spawn.
    pub(super) async fn join(&self) {
        let next = || self.tasks.lock().pop();
        while let Some(task) = next() {
            let ended = task.await;
            require(Rule::NoPanic, ended.is_ok(), format_args!("{ended:?}"));
        }
    }

    /// An operator is about to release a lock by force, or to shut a client down.
    pub(super) fn meddle(&self) {
        self.meddled.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_meddled_with(&self) -> bool {
        self.meddled.load(Ordering::Relaxed)
    }

    async fn check_at_rest(self: Arc<Self>) {
        let check = |kept, fault| require(Rule::NothingLeft, kept, format_args!("{fault}"));
        for (engine, store) in self.engines.iter().zip(&self.stores) {
            let left = engine.contents();
            require(
                Rule::NothingLeft,
                left.is_empty(),
                format_args!("an engine has {left:?}"),
            );
            store.protocol.lock().check_at_rest();
        }
        self.server.table.lock().sweep();
        check(self.server.table.lock().is_empty(), "the store has a lock");

        let engines: Vec<_> = self.engines.iter().map(Arc::downgrade).collect();
        // The network's task, and one for each client's wake-ups.
        let own_tasks = 1 + self.stores.len();
        drop(self);
        sleep(ms(1)).await;
        let freed = engines.iter().all(|engine| engine.strong_count() == 0);
        check(freed, "an engine outlives its client");
        let tasks = Handle::current().metrics().num_alive_tasks();
        check(tasks == own_tasks, "a task outlives its client");
    }
}
