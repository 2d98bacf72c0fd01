//! The task that fires an engine's timers and carries its requests to the store.

use std::iter;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::clock::Clock;
use super::hold::End;
use super::scheduler::NextTick;
use super::sending::send_work;
use super::settings::Settings;
use super::shell::Engine;
use crate::contract::{Owner, Store};

const WAKES_PER_TICK: usize = 1024;

/// Starts an engine, with its driver on the current runtime.
pub(crate) fn start(
    store: Arc<dyn Store>,
    wakes: mpsc::UnboundedReceiver<Owner>,
    settings: Settings,
    clock: Clock,
) -> Arc<Engine> {
    let engine = Arc::new(Engine::new(store.clone(), settings, clock));
    // However the task ends, the engine lets go of its store. Unless its work was done, it also stops.
    let mut ending =
        scopeguard::guard((engine.clone(), Some(End::RuntimeGone)), |(engine, why)| {
            why.inspect(|why| engine.stop(*why));
            engine.store.lock().take();
        });
    tokio::spawn(async move {
        let (engine, why) = &mut *ending;
        let driver = AssertUnwindSafe(drive(engine, store, wakes));
        *why = driver.catch_unwind().await.err().map(|_| End::Panicked);
    });
    engine
}

async fn drive(
    engine: &Arc<Engine>,
    store: Arc<dyn Store>,
    mut wakes: mpsc::UnboundedReceiver<Owner>,
) {
    let mut alarm = pin!(sleep(Duration::ZERO));
    let mut armed = None;
    let mut woken = Vec::new();
    loop {
        let ticked = engine.update(|core| {
            woken.drain(..).for_each(|owner| core.state.wake(owner));
            core.replies.trim();
            core.scheduler.tick(&mut core.state, armed)
        });
        let Ok((work, next)) = ticked else {
            return;
        };
        send_work(engine, &store, work);

        match next {
            NextTick::Never => return,
            NextTick::Now => {
                tokio::task::yield_now().await;
                // A driver that is never idle must still hear of wake-ups.
                woken.extend(iter::from_fn(|| wakes.try_recv().ok()).take(WAKES_PER_TICK));
            }
            NextTick::At(until) => {
                if let Some(moment) = until.filter(|_| until != armed) {
                    let rings = Instant::now() + engine.clock.sleep_towards(moment);
                    alarm.as_mut().reset(rings);
                }
                armed = until;
                tokio::select! {
                    biased;
                    1.. = wakes.recv_many(&mut woken, WAKES_PER_TICK) => {}
                    () = &mut alarm, if armed.is_some() => armed = None,
                    () = engine.work.notified() => {}
                }
            }
        }
    }
}
