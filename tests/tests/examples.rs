//! Runs each example as a process, as `cargo test --workspace` has built it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdout, Command, Stdio};

use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, until, until_some};
use lock_tests::{Port, Process};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Building it from here would compile the dependencies again, with other features.
fn example(name: &str, url: Option<&str>) -> Command {
    let this_test = std::env::current_exe().unwrap();
    let program = this_test
        .ancestors()
        .nth(2)
        .unwrap()
        .join("examples")
        .join(name);
    assert!(
        program.exists(),
        "{program:?} is missing; run `cargo build --workspace --all-features --examples`"
    );
    let mut command = Command::new(program);
    command
        .env_remove("LOCK_URL")
        .envs(url.map(|url| ("LOCK_URL", url)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Whether it succeeded, and what it printed.
fn run(command: &mut Command) -> (bool, String) {
    let mut process = Process::spawn(command);
    let (_, stdout) = process.pipes();
    let status = until_some("the example to end", || process.exit_status());
    (status.success(), std::io::read_to_string(stdout).unwrap())
}

fn output_of(name: &str, url: Option<&str>) -> String {
    let (succeeded, output) = run(&mut example(name, url));
    assert!(succeeded, "{output}");
    output
}

fn assert_only_the_unlocked_run_loses(output: &str) {
    let (_, runs) = output.split_once("Without the lock: ").unwrap();
    let (unlocked, locked) = runs.split_once("With #[distributed_lock]: ").unwrap();
    assert!(
        !unlocked.starts_with("0 of") && unlocked.contains('#'),
        "{output}"
    );
    assert!(
        locked.starts_with("0 of 24") && !locked.contains('#'),
        "{output}"
    );
}

#[test]
fn orders_needs_no_set_up() {
    let output = output_of("orders", None);
    assert!(output.contains("memory://"), "{output}");
    assert_only_the_unlocked_run_loses(&output);
}

#[test]
fn orders_runs_as_several_processes_on_redis() {
    let redis = Redis::start(&[]);
    let output = output_of("orders", Some(&redis.url()));
    assert!(output.contains("separate processes"), "{output}");
    assert_only_the_unlocked_run_loses(&output);
}

#[test]
fn orders_fails_rather_than_run_without_its_store() {
    let unused = Port::claim();
    let url = format!("redis://127.0.0.1:{unused}");
    assert_eq!(
        run(example("orders", Some(&url)).stderr(Stdio::null())),
        (false, String::new())
    );
}

#[test]
fn transfer_loses_no_update_and_has_none_refused() {
    let redis = Redis::start(&[]);
    for url in [None, Some(&*redis.url())] {
        let expected = "balances [800, 1150, 1050], total 3000\n";
        assert_eq!(output_of("transfer", url), expected);
    }
}

#[test]
fn the_scheduled_job_runs_once_each_time() {
    let output = output_of("scheduled_job", None);
    let sent = output
        .lines()
        .filter(|line| line.ends_with("sends the report"));
    let mut times: Vec<u64> = sent
        .map(|line| line.split(':').next().unwrap().parse().unwrap())
        .collect();
    times.sort_unstable();
    assert_eq!(times, [0, 1, 2].map(|n| times[0] + n), "{output}");
    assert_eq!(output.matches("skips the report").count(), 6, "{output}");
}

#[test]
fn a_slow_run_of_the_scheduled_job_never_overlaps_the_next() {
    let output = output_of("scheduled_job", None);
    let steps = output
        .lines()
        .filter_map(|line| line.strip_suffix(" the backup"));
    let steps: Vec<_> = steps.filter_map(|line| line.rsplit(' ').next()).collect();
    let runs: Vec<_> = steps.iter().filter(|&&step| step != "skips").collect();
    assert!(!runs.is_empty(), "{output}");
    let is_whole = |run: &[&&str]| run == [&"starts", &"finishes"];
    assert!(runs.chunks(2).all(is_whole), "{output}");
    // Two replicas skip each run that takes place. Any more were due while one was still going.
    assert!(steps.len() - runs.len() > runs.len(), "{output}");
}

#[test]
fn the_batch_job_posts_each_entry_once_with_no_runtime() {
    let redis = Redis::start(&[]);
    for url in [None, Some(&*redis.url())] {
        let output = output_of("batch_job", url);
        assert_eq!(output, "posted 40 entries, balances [180, 190, 200, 210]\n");
    }
}

#[test]
fn the_checkout_never_sells_what_is_not_in_stock() {
    assert_eq!(
        output_of("checkout", None),
        "sold 5 of 12 carts, and 0 lamps are left\nan empty cart needs no lock\n"
    );
}

#[test]
fn the_fenced_write_of_a_stale_holder_is_refused() {
    let output = output_of("fenced_write", None);
    for expected in [
        "writes 120: accepted",
        "writes 105: refused",
        "the stock is 120",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn the_partners_limit_is_reached_and_never_exceeded() {
    let redis = Redis::start(&[]);
    for url in [None, Some(&*redis.url())] {
        let expected = "30 calls succeeded, with at most 5 requests open at once\n";
        assert_eq!(output_of("partner_api", url), expected);
    }
}

#[test]
fn the_singleton_worker_fails_over_after_a_deploy_and_after_a_loss() {
    let redis = Redis::start(&[]);
    for url in [None, Some(&*redis.url())] {
        let output = output_of("singleton_worker", url);
        let seen = |line| str::strip_prefix(line, "the observer sees that ");
        let leaders: Vec<_> = output.lines().filter_map(seen).collect();
        assert_eq!(leaders.len(), 3, "{output}");
        assert!(!leaders[1..].contains(&leaders[0]), "{output}");
        let term = |line| Some(str::split_once(line, " in term ")?.1);
        let terms: BTreeSet<_> = output.lines().filter_map(term).collect();
        assert!(terms.len() >= 2, "{output}");
        let mut batches = output.lines().filter(|line| line.contains(" batch"));
        let finishes = format!("{} finishes its batch", leaders[0].replace(" leads", ""));
        assert_eq!(batches.nth(1), Some(&*finishes), "{output}");
        assert_eq!(output.matches("has shut down").count(), 3, "{output}");
    }
}

struct OrderService {
    process: Process,
    address: String,
    log: Lines<BufReader<ChildStdout>>,
}

impl OrderService {
    fn start(url: Option<&str>) -> Self {
        let mut process = Process::spawn(example("order_service", url).env("PORT", "0"));
        let mut log = BufReader::new(process.pipes().1).lines();
        let greeting = log.next().expect("the service ended").unwrap();
        let address = greeting.strip_prefix("listening on ").unwrap().to_owned();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        Self {
            process,
            address,
            log,
        }
    }

    fn pay(&self, id: u64) -> impl FnOnce() -> u16 + use<> {
        self.send(format!("POST /orders/{id}/pay"))
    }

    fn readiness(&self) -> u16 {
        self.send("GET /ready".to_owned())()
    }

    /// Sends the request, and gives the means to wait for its status.
    fn send(&self, request: String) -> impl FnOnce() -> u16 + use<> {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("{request} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
        connection.write_all(request.as_bytes()).unwrap();
        move || {
            let mut response = String::new();
            connection.read_to_string(&mut response).unwrap();
            response
                .split(' ')
                .nth(1)
                .expect("no response")
                .parse()
                .unwrap()
        }
    }

    fn terminate(&self) {
        let pid = Pid::from_raw(self.process.id().cast_signed());
        kill(pid, Signal::SIGTERM).unwrap();
    }

    fn read_until(&mut self, line: &str) {
        assert!(
            self.log.any(|logged| logged.unwrap() == line),
            "it never said {line:?}"
        );
    }
}

#[test]
fn the_order_service_needs_no_set_up() {
    assert_eq!(OrderService::start(None).pay(7)(), 200);
}

#[test]
fn the_order_service_answers_409_for_a_held_order_and_503_without_its_store() {
    let redis = Redis::start(&[]);
    let service = OrderService::start(Some(&redis.url()));
    redis.command::<()>(&["SET", "lock:example:order:7", "x", "NX", "PX", "600000"]);
    assert_eq!(service.pay(7)(), 409);
    assert_eq!(service.pay(8)(), 200);
    redis.kill();
    assert_eq!(service.pay(8)(), 503);
}

#[test]
fn the_order_service_starts_without_its_store_and_recovers_by_itself() {
    let redis = Redis::start(&[]);
    redis.kill();
    // With this time-out, only `unavailable_after` can end a call on a frozen store.
    let service = OrderService::start(Some(&format!("{}?timeout=1h", redis.url())));
    assert_eq!((service.readiness(), service.pay(7)()), (503, 503));
    redis.launch();
    until("it to be ready", || service.readiness() == 200);
    assert_eq!(service.pay(7)(), 200);

    redis.pause();
    assert_eq!((service.readiness(), service.pay(8)()), (503, 503));
    redis.resume();
    until("it to be ready again", || service.readiness() == 200);
}

#[test]
fn the_order_service_finishes_its_requests_and_frees_their_locks_when_told_to_stop() {
    let redis = Redis::start(&[]);
    let mut service = OrderService::start(Some(&redis.url()));
    let status = service.pay(7);
    service.read_until("charging order 7");
    service.terminate();
    assert_eq!(status(), 200);
    assert!(until_some("the service to end", || service.process.exit_status()).success());
    service.read_until("stopped");
    assert!(!redis.command::<bool>(&["EXISTS", "lock:example:order:7"]));
}

#[test]
fn the_order_service_finishes_a_charge_whose_caller_hangs_up() {
    let mut service = OrderService::start(None);
    let connection = service.pay(7);
    service.read_until("charging order 7");
    drop(connection);
    service.terminate();
    service.read_until("charged order 7");
}
