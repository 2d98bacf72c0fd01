//! The holder: a process with one client, which keeps many locks and makes calls beside them.
//!
//! It has nothing else in it, so that its memory is the library's.

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lock_runtime::{ErrorKind, LockClient, LockGuard, LockRequest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::Process;
use crate::faults::Stamp;
use crate::wait::{self, PATIENCE};

/// Callers that each lock a key of their own again and again. Their grants show when there is
/// service. There are enough of them for every shard of a cluster to have one.
pub(super) const LOOPS: usize = 8;
/// Locks are taken so few at a time that taking them adds nothing to the steady level of memory.
const AT_ONCE: usize = 32;

/// What a holder is told when it starts.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Orders {
    pub url: String,
    pub locks: usize,
    pub ttl: Duration,
    pub renew_every: Option<Duration>,
    pub pause: Duration,
    /// Whether a lock counts as kept only once the store has confirmed a renewal of it.
    pub prove: bool,
}

/// What has happened to a holder since its last account.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Account {
    pub lost: usize,
    /// The times of each loop's grants, starting with the last one of the account before.
    pub grants: [Vec<Stamp>; LOOPS],
    /// The errors of calls that got no lock.
    pub failures: Vec<String>,
}

/// The run's end of a holder process.
pub(super) struct Holder {
    process: Process,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    /// Starts one, and waits until it has its locks. `program holder ORDERS` must call [`run`].
    pub(super) fn start(program: &Path, orders: &Orders) -> Self {
        let mut command = Command::new(program);
        command.args(["holder", &json(orders)]);
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (input, output) = process.pipes();
        let mut holder = Self {
            process,
            input,
            output: BufReader::new(output).lines(),
        };
        holder.read();
        holder
    }

    pub(super) fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits until each loop has had one more grant, and each lost lock has been replaced.
    pub(super) fn account(&mut self) -> Account {
        writeln!(self.input, "account").expect("write to the holder");
        serde_json::from_str(&self.read()).expect("read an account")
    }

    fn read(&mut self) -> String {
        let line = self.output.next().and_then(Result::ok);
        line.expect("the holder has ended")
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("write JSON")
}

/// Takes its locks and prints a line. Then it answers each line of its input with an account.
pub fn run(orders: &str) -> ! {
    let orders: Orders = serde_json::from_str(orders).expect("read the orders");
    let runtime = &crate::background::RUNTIME;
    let client = LockClient::builder(&orders.url).connect_lazy();
    let caller = Arc::new(Caller {
        client: client.expect("read the URL"),
        orders,
        account: Mutex::default(),
    });
    let (mut guards, mut serials) = (Vec::new(), 0..);
    runtime.block_on(caller.fill(&mut guards, &mut serials));
    for index in 0..LOOPS {
        runtime.spawn(caller.clone().keep_calling(index));
    }
    runtime.spawn(caller.clone().keep_arriving());
    println!("ready");

    for _ in io::stdin().lines().map_while(Result::ok) {
        let account = runtime.block_on(async {
            caller.await_service().await;
            if caller.orders.prove {
                let renewals = stream::iter(&guards).for_each_concurrent(AT_ONCE, renew);
                renewals.await;
            }
            guards.retain(|guard| guard.check().is_ok());
            let account = caller.close_account(caller.orders.locks - guards.len());
            caller.fill(&mut guards, &mut serials).await;
            account
        });
        println!("{}", json(&account));
    }
    std::process::exit(0)
}

/// Ends when the store has confirmed a renewal, or the lock is lost.
async fn renew(guard: &LockGuard) {
    while let Err(error) = guard.refresh().await
        && error.kind() == ErrorKind::Unavailable
    {
        sleep(Duration::from_millis(100)).await;
    }
}

struct Caller {
    client: LockClient,
    orders: Orders,
    account: Mutex<Account>,
}

impl Caller {
    fn request(&self, key: String) -> LockRequest {
        let request = self.client.lock(key).ttl(self.orders.ttl).wait(PATIENCE);
        match self.orders.renew_every {
            Some(interval) => request.renew_every(interval),
            None => request,
        }
    }

    /// Takes new keys until it has as many as it was told to.
    async fn fill(&self, guards: &mut Vec<LockGuard>, serials: impl Iterator<Item = u64>) {
        let take = |serial| self.request(format!("held:{serial}")).into_future();
        let missing = serials.take(self.orders.locks - guards.len());
        let mut taken = stream::iter(missing).map(take).buffer_unordered(AT_ONCE);
        while let Some(guard) = taken.next().await {
            guards.push(guard.expect("take a lock to hold"));
        }
    }

    /// Locks and releases a key, and gives the time of the grant.
    async fn call(&self, key: String) -> Option<Stamp> {
        match self.request(key).await {
            Ok(guard) => {
                let granted = Stamp::now();
                // A release that fails is retried, and one that never arrives shows in the next call.
                let _ = guard.release().await;
                Some(granted)
            }
            Err(error) => {
                self.account.lock().failures.push(error.to_string());
                None
            }
        }
    }

    async fn keep_calling(self: Arc<Self>, index: usize) {
        loop {
            let granted = self.call(format!("loop:{index}")).await;
            self.account.lock().grants[index].extend(granted);
            sleep(self.orders.pause).await;
        }
    }

    /// Calls on new keys, as often as all the loops together, whether or not the last was served.
    /// Their backlog is bounded, so that a machine too slow for them does not fall ever further behind.
    async fn keep_arriving(self: Arc<Self>) {
        let backlog = Arc::new(Semaphore::new(self.orders.locks.div_ceil(10)));
        for serial in 0_u64.. {
            let (caller, place) = (self.clone(), backlog.clone().acquire_owned().await);
            tokio::spawn(async move {
                caller.call(format!("once:{serial}")).await;
                drop(place);
            });
            sleep(self.orders.pause / LOOPS as u32).await;
        }
    }

    async fn await_service(&self) {
        let asked = Stamp::now();
        let served = |grants: &Vec<Stamp>| grants.last().is_some_and(|&last| last > asked);
        wait::eventually("each of the holder's loops to get a grant", async || {
            self.account.lock().grants.iter().all(served)
        })
        .await;
    }

    fn close_account(&self, lost: usize) -> Account {
        let mut account = self.account.lock();
        let last = |grants: &Vec<Stamp>| grants.last().copied().into_iter().collect::<Vec<_>>();
        let next = Account {
            grants: account.grants.each_ref().map(last),
            ..Account::default()
        };
        Account {
            lost,
            ..std::mem::replace(&mut *account, next)
        }
    }
}
