//! Watches the store and the holder from outside, on a thread of its own.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::probe::Probe;
use crate::faults::Stamp;
use crate::{Proxy, memory};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Probes overlap, so one that hangs hides nothing. This only bounds how many there are.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The holder at one time.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at: Stamp,
    /// In MiB.
    pub memory: f64,
    /// Its connections that the servers have not closed, even if it has given them up itself.
    pub connections: u64,
}

#[derive(Default)]
pub(super) struct Readings {
    pub samples: Vec<Sample>,
    /// When the store took a probe's write.
    pub writes: Vec<Stamp>,
}

pub(super) struct Monitor {
    readings: Arc<Mutex<Readings>>,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Monitor {
    /// `proxy` must carry all the traffic of the process `holder`, and no other.
    pub(super) fn start(probe: Probe, pause: Duration, holder: u32, proxy: Arc<Proxy>) -> Self {
        let readings = Arc::<Mutex<Readings>>::default();
        let (stop, stopped) = oneshot::channel();
        let shared = readings.clone();
        let thread = thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().expect("start a runtime");
            let tasks = tokio::task::LocalSet::new();
            tasks.spawn_local(keep_probing(probe, pause, shared.clone()));
            tasks.spawn_local(keep_sampling(holder, proxy, shared));
            let _ = tasks.block_on(&runtime, stopped);
        });
        Self {
            readings,
            thread: Some((stop, thread)),
        }
    }

    /// Waits for one more write and one more sample, and gives the readings since the last call.
    pub(super) fn take(&self) -> Readings {
        let asked = Stamp::now();
        crate::wait::until("the store to take a probe's write", || {
            let Readings { samples, writes } = &*self.readings.lock();
            writes.last() > Some(&asked) && samples.last().is_some_and(|last| last.at > asked)
        });
        let mut readings = self.readings.lock();
        let next = Readings {
            samples: Vec::new(),
            writes: readings.writes.last().copied().into_iter().collect(),
        };
        std::mem::replace(&mut *readings, next)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn keep_probing(probe: Probe, pause: Duration, readings: Arc<Mutex<Readings>>) {
    loop {
        let (probe, readings) = (probe.clone(), readings.clone());
        tokio::task::spawn_local(async move {
            if let Ok(Ok(())) = timeout(PROBE_TIMEOUT, probe.write()).await {
                readings.lock().writes.push(Stamp::now());
            }
        });
        sleep(pause).await;
    }
}

async fn keep_sampling(holder: u32, proxy: Arc<Proxy>, readings: Arc<Mutex<Readings>>) {
    while let Some(memory) = memory::resident(holder) {
        readings.lock().samples.push(Sample {
            at: Stamp::now(),
            memory,
            connections: proxy.open_at_servers(),
        });
        sleep(SAMPLE_EVERY).await;
    }
}
