//! A short seeded fault run on every store, and the controls that show that it can fail.

use std::path::Path;
use std::time::Duration;

use lock_tests::faults::{
    History, KEYS, PREFIX, Rule, ServerFault, Step, Trial, Wave, WorkerFault, check,
};
use lock_tests::wait;
use lock_tests::{Deployment, Form, block_on};
use tokio::sync::{Semaphore, SemaphorePermit};

const SEED: u64 = 1;
const WORKER: &str = env!("CARGO_BIN_EXE_faults");

/// A trial is a dozen processes, and all their traffic goes through one thread of this one. With more
/// trials at once, two cores are so busy that most calls time out, and the checker has little to read.
fn take_turn() -> SemaphorePermit<'static> {
    static TRIALS: Semaphore = Semaphore::const_new(3);
    block_on(TRIALS.acquire()).unwrap()
}

fn start(deployment: &Deployment) -> Trial<'_> {
    Trial::start(deployment, Path::new(WORKER), SEED)
}

#[track_caller]
fn assert_clean(form: Form, history: &History) {
    let violations: Vec<_> = check(history).iter().map(ToString::to_string).collect();
    let first = &violations[..violations.len().min(10)];
    assert!(first.is_empty(), "{form}:\n{}", first.join("\n"));
}

fn breaks(history: &History, rule: Rule) -> bool {
    check(history).iter().any(|found| found.rule == rule)
}

/// Every kind of worker fault, and two faults of the servers.
fn survive_faults(form: Form) {
    let _turn = take_turn();
    let servers = match form {
        Form::Redis => [ServerFault::Amnesia, ServerFault::Eviction],
        Form::ZooKeeperEnsemble | Form::EtcdCluster => [ServerFault::FailOver, ServerFault::Depose],
        _ => [ServerFault::Restart, ServerFault::Freeze],
    };
    let deployment = ServerFault::deploy(form, &servers);
    let waves = Wave::draw(SEED + form as u64, WorkerFault::ALL.len(), &servers);
    let mut trial = start(&deployment);
    trial.await_every_part();
    waves.iter().for_each(|wave| trial.inject(wave));
    trial.await_every_part();
    let history = trial.finish();
    assert_clean(form, &history);
    assert_eq!(history.faults(), WorkerFault::ALL.len() + servers.len());
}

macro_rules! the_promises_hold_on {
    ($($name:ident: $form:ident,)*) => {
        mod the_promises_hold_on {
            $(
                #[test]
                fn $name() {
                    super::survive_faults(lock_tests::Form::$form);
                }
            )*
        }
    };
}

lock_tests::with_server_forms!(the_promises_hold_on);

#[test]
fn with_the_token_check_off_pauses_lose_updates() {
    let _turn = take_turn();
    let deployment = ServerFault::deploy(Form::Redis, &[]);
    let mut trial = start(&deployment);
    let mut pause = Wave::default();
    pause.workers[0] = Some(Step {
        after: Duration::ZERO,
        fault: WorkerFault::PauseBeforeWrite,
        lasts: Duration::from_millis(2500),
    });
    wait::until("a paused holder to overwrite its successor", || {
        trial.inject(&pause);
        trial.unfenced_updates_lost() > 0
    });
    let mut history = trial.finish();
    assert_clean(Form::Redis, &history);
    assert!(history.locks_lost() > 0);

    history.fenced = history.unfenced.clone();
    assert!(breaks(&history, Rule::LostUpdate));
}

#[test]
fn a_store_that_grants_twice_is_caught() {
    let _turn = take_turn();
    let deployment = ServerFault::deploy(Form::Redis, &[]);
    let mut trial = start(&deployment);
    let redis = redis::Client::open(format!("redis://127.0.0.1:{}", deployment.ports()[0]));
    let mut redis = redis.unwrap().get_connection().unwrap();
    let keys: Vec<_> = (0..KEYS).map(|key| format!("{PREFIX}set:{key}")).collect();
    // Deleting the keys blindly and often would also delete each waiter's reservation before a slow
    // machine could claim it, and then nobody would hold a lock at all.
    for _ in 0..4 {
        let lost = trial.unfenced_updates_lost();
        wait::until("two holders to overwrite each other", || {
            trial.beside_a_holder(|| redis::cmd("DEL").arg(&keys).exec(&mut redis).unwrap());
            trial.unfenced_updates_lost() > lost
        });
    }
    let history = trial.finish();
    assert!(breaks(&history, Rule::Overlap));
    assert!(!breaks(&history, Rule::LostUpdate), "fencing still holds");
}

#[test]
fn a_store_that_admits_one_too_many_is_caught() {
    let _turn = take_turn();
    let deployment = ServerFault::deploy(Form::Redis, &[]);
    let mut trial = Trial::start_overbooked(&deployment, Path::new(WORKER), SEED);
    (0..8).for_each(|_| trial.inject(&Wave::default()));
    let violations = check(&trial.finish());
    assert!(!violations.is_empty());
    for violation in violations {
        assert_eq!(violation.rule, Rule::LimitExceeded, "{violation}");
    }
}
