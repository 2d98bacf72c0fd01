//! What one thread on virtual time can't show: races between callers and the driver.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::Builder;

use super::random::one_in;
use super::time::ms;
use crate::connect::login::LoginSource;
use crate::connect::url::StoreUrl;
use crate::contract::Context;
use crate::engine::{self, Clock, background};
use crate::stores::{self, Kind};
use crate::{ErrorKind, LockClient};

/// Far beyond what anything here takes, and short of the ttl, so that no expiry hides a stall.
const PATIENCE: Duration = ms(60_000);
/// In place of the last token, while a body runs.
const OCCUPIED: u64 = u64::MAX;

#[test]
fn callers_on_many_threads_take_turns_and_leave_nothing() {
    let url: StoreUrl = "memory://threads".parse().unwrap();
    let connect = async || {
        let (context, wakes) = Context::new("", PATIENCE);
        let login = LoginSource::new(&url, None).unwrap();
        let connector = stores::connector(Kind::Memory, &url, login, context).unwrap();
        let settings = engine::Settings::new(connector.abilities(), PATIENCE);
        let store = connector.connect().await.unwrap();
        engine::start(store, wakes, settings, Clock::system())
    };
    let background = background::runtime().unwrap();
    let engines = [(); 2].map(|()| background.block_on(connect()));
    let client = |engine| LockClient::new(engine, url.clone(), None);
    let clients = engines.clone().map(client);

    let last_tokens = [AtomicU64::new(0), AtomicU64::new(0)];
    thread::scope(|threads| {
        for (seed, client) in (0..6).zip(clients.iter().cycle()) {
            let last_tokens = &last_tokens;
            threads.spawn(move || {
                fastrand::seed(seed);
                let runtime = Builder::new_current_thread().build().unwrap();
                (0..300).for_each(|_| runtime.block_on(call(client, last_tokens)));
            });
        }
    });

    let began = Instant::now();
    for engine in engines {
        while let left @ [_, ..] = &*engine.contents() {
            assert!(began.elapsed() < PATIENCE, "{left:?}");
            thread::sleep(ms(1));
        }
    }
}

async fn call(client: &LockClient, last_tokens: &[AtomicU64]) {
    let key = fastrand::usize(..last_tokens.len());
    let body = async {
        let token = crate::current().unwrap().fencing_token();
        assert!(last_tokens[key].swap(OCCUPIED, Ordering::SeqCst) < token);
        thread::yield_now();
        last_tokens[key].store(token, Ordering::SeqCst);
    };
    let request = client
        .lock(key.to_string())
        .ttl(PATIENCE * 10)
        .fair(one_in(4));
    match fastrand::u8(..4) {
        0 => drop(request.run(body).now_or_never()),
        1 => {
            if let Err(error) = request.wait(Duration::ZERO).run(body).await {
                assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
            }
        }
        _ => request.wait(PATIENCE).run(body).await.unwrap(),
    }
}
