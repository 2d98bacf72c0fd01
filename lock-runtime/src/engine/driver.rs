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
use super::sending::send;
use super::settings::Settings;
use super::shell::Engine;
use super::state::Next;
use crate::contract::{Owner, Store};

const WAKES_PER_TICK: usize = 1024;

/// Starts an engine, with its driver on the current runtime.
pub(crate) fn start(
    store: Arc<dyn Store>,
    wakes: mpsc::UnboundedReceiver<Owner>,
    settings: Settings,
    clock: Clock,
) -> Arc<Engine> {
    /// Stops the engine when the driver ends, unless that is because its work is done.
    struct Running(Arc<Engine>, Option<End>);

    impl Drop for Running {
        fn drop(&mut self) {
            self.1.inspect(|why| self.0.stop(*why));
            self.0.store.lock().take();
        }
    }

    let engine = Arc::new(Engine::new(store.clone(), settings, clock));
    let running = Running(engine.clone(), Some(End::RuntimeGone));
    tokio::spawn(async move {
        let mut running = running;
        let driver = AssertUnwindSafe(drive(&running.0, store, wakes));
        running.1 = driver.catch_unwind().await.err().map(|_| End::Panicked);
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
        let ticked = engine.update(|state, replies| {
            woken.drain(..).for_each(|owner| state.wake(owner));
            replies.trim();
            state.tick(armed)
        });
        let Ok((work, next)) = ticked else {
            return;
        };
        send(engine, &store, work);

        match next {
            Next::Stop => return,
            Next::Continue => {
                tokio::task::yield_now().await;
                // A driver that is never idle must still hear of wake-ups.
                woken.extend(iter::from_fn(|| wakes.try_recv().ok()).take(WAKES_PER_TICK));
            }
            Next::Sleep { until } => {
                if let Some(moment) = until.filter(|_| until != armed) {
                    alarm
                        .as_mut()
                        .reset(Instant::now() + engine.clock.sleep_towards(moment));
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
