//! A process of the upgrade check: `upgrade-peer URL` takes commands on its standard input.
//!
//! `tests/upgrade` builds this folder again for each release, against that release and its manifests.
//! Put code that needs a newer API under `#[cfg(not(released))]`, or under `#[cfg(not(format_1))]`
//! if only the first release lacks it.

mod protocol;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::{LockClient, LockError, LockGuard, LockInfo, LockRequest, distributed_lock};

use self::protocol::{Command, Description, Event, Mode, Reply, Version};

const VERSION: Version = if cfg!(released) {
    Version::Released
} else {
    Version::Current
};
/// With several callers in one client, the lock also passes between them without a round trip.
const CONTENDING_TASKS: usize = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).expect("a URL is the argument");
    let builder = LockClient::builder(url).timeout(lock_tests::wait::PATIENCE);
    let client = builder.connect().await?;
    client.install()?;
    println!("{}", serde_json::to_string(&Reply::Connected(VERSION))?);

    let mut guard = None;
    for line in io::stdin().lines() {
        let reply = carry_out(serde_json::from_str(&line?)?, &client, &mut guard).await;
        let reply = reply.unwrap_or_else(|error| Reply::Failed {
            kind: format!("{:?}", error.kind()),
            message: error.to_string(),
        });
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

async fn carry_out(
    command: Command,
    client: &LockClient,
    guard: &mut Option<LockGuard>,
) -> Result<Reply, LockError> {
    Ok(match command {
        Command::HasModes => Reply::HasModes(!cfg!(format_1)),
        Command::Lock {
            key,
            mode,
            ttl,
            wait,
        } => {
            let granted = with_mode(client.lock(key).ttl(ttl).wait(wait), mode).await?;
            let token = guard.insert(granted).fencing_token();
            Reply::Granted { token }
        }
        Command::Release => {
            guard.take().expect("a lock is kept").release().await?;
            Reply::Done
        }
        #[cfg(not(format_1))]
        Command::Downgrade => {
            *guard = Some(guard.take().expect("a lock is kept").downgrade().await?);
            Reply::Done
        }
        #[cfg(not(format_1))]
        Command::Lead { key, ttl } => {
            let (elected, mut terms) = tokio::sync::mpsc::unbounded_channel();
            let campaign = client.leader(key).value("10.0.0.7:8080").ttl(ttl);
            tokio::spawn(campaign.run(move |term| {
                let _ = elected.send(term.fencing_token());
                std::future::pending::<()>()
            }));
            let token = terms.recv().await.expect("the campaign goes on");
            Reply::Granted { token }
        }
        #[cfg(format_1)]
        Command::Downgrade | Command::Lead { .. } => panic!("format 1 can't {command:?}"),
        Command::AwaitLoss => {
            guard.take().expect("a lock is kept").lost().await;
            Reply::Done
        }
        Command::Inspect { key } => {
            Reply::Locks(client.inspect(key).await?.iter().map(describe).collect())
        }
        Command::List { prefix } => {
            let (mut pages, mut locks) = (client.list(prefix), Vec::new());
            while let Some(page) = pages.next_page().await? {
                locks.extend(page.iter().map(describe));
            }
            Reply::Locks(locks)
        }
        Command::ForceRelease { key } => Reply::Freed(client.force_release(key).await?),
        Command::Contend {
            key,
            mode,
            journal,
            stop,
        } => {
            let task = async || {
                while !stop.exists() {
                    if mode == Mode::Plain {
                        visit_alone(&key, &journal).await?;
                    } else {
                        let request = with_mode(client.lock(format!("contended:{key}")), mode);
                        request.run(visit(mode, &journal)).await?;
                    }
                }
                Ok::<_, LockError>(())
            };
            try_join_all((0..CONTENDING_TASKS).map(|_| task())).await?;
            Reply::Done
        }
    })
}

fn with_mode(request: LockRequest, mode: Mode) -> LockRequest {
    match mode {
        Mode::Plain => request,
        Mode::Fair => request.fair(true),
        Mode::MinHold(time) => request.min_hold(time),
        #[cfg(not(format_1))]
        Mode::Shared => request.shared(true),
        #[cfg(not(format_1))]
        Mode::Limited(limit) => request.limit(limit),
        #[cfg(format_1)]
        Mode::Shared | Mode::Limited(_) => panic!("format 1 has no {mode:?}"),
    }
}

fn describe(lock: &LockInfo) -> Description {
    Description {
        key: lock.key().to_owned(),
        pid: lock.holder().map(|holder| holder.pid()),
        token: lock.fencing_token(),
        shows_lease: lock.lease_left().is_some(),
        waiters: lock.waiters(),
    }
}

#[distributed_lock(key = "contended:<key>")]
async fn visit_alone(key: &str, journal: &Path) -> Result<(), LockError> {
    visit(Mode::Plain, journal).await;
    Ok(())
}

async fn visit(mode: Mode, journal: &Path) {
    let lock = lock_runtime::current().expect("this body is locked");
    let (version, token) = (VERSION, lock.fencing_token());
    append(
        journal,
        Event::Entered {
            version,
            mode,
            token,
        },
    );
    tokio::time::sleep(Duration::from_millis(2)).await;
    append(journal, Event::Left { mode });
}

/// One write in append mode, so the journal has the events of all processes in their true order.
fn append(journal: &Path, event: Event) {
    let line = serde_json::to_string(&event).expect("encode an event") + "\n";
    let file = File::options().append(true).open(journal);
    let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
    written.expect("append to the journal");
}
