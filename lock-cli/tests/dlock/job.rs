//! Which processes `dlock run` counts as its job, and which it leaves alone.

use lock_tests::wait::until;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::lab::{DLOCK, Lab, Running, WORK, await_stopped, program, start, state};

/// `timeout` puts itself and its command into a new process group.
const IN_NEW_GROUP: &str = "timeout 90 sh -c 'echo $$ >started; exec sleep 90'";

/// Scripts whose worker is outside their process group: as a child, as an orphan, and with nothing
/// left of its environment.
fn scripts() -> Vec<String> {
    vec![
        format!("{IN_NEW_GROUP}; true"),
        format!("({IN_NEW_GROUP} &); sleep 90"),
        format!("env -i PATH=\"$PATH\" {IN_NEW_GROUP}; true"),
    ]
}

/// Those, and one with a worker that only a living `dlock` on Linux can know for its own.
fn scripts_for_a_living_dlock() -> Vec<String> {
    let bare_orphan = format!("(env -i PATH=\"$PATH\" {IN_NEW_GROUP} &); sleep 90");
    let mut scripts = scripts();
    scripts.extend(cfg!(target_os = "linux").then_some(bare_orphan));
    scripts
}

fn await_end(process: Pid) {
    until("the process to end", || state(process).is_none());
}

#[test]
fn a_signal_reaches_every_process_group_of_the_job() {
    for script in scripts_for_a_living_dlock() {
        let lab = Lab::new();
        let (running, worker) = lab.start_job(&[], &script);
        running.signal(Signal::SIGTERM);
        running.finish().exited(143);
        assert_eq!((state(worker), lab.lock()), (None, None), "{script}");
    }
}

#[test]
fn a_loss_kills_every_process_group_of_the_job() {
    for script in scripts_for_a_living_dlock() {
        let lab = Lab::new();
        let deaf = script.replace("echo", "trap \"\" TERM; echo");
        let (running, worker) = lab.start_job(&["--kill-after", "100ms"], &deaf);
        lab.dlock(&["release", "--force", "job"]).exited(0);
        running.finish().exited(76);
        assert_eq!(state(worker), None, "{deaf}");
    }
}

#[test]
fn a_killed_dlock_takes_every_process_group_of_the_job_with_it() {
    for script in scripts() {
        let lab = Lab::new();
        let (running, worker) = lab.start_job(&[], &script);
        running.signal(Signal::SIGKILL);
        await_end(worker);
    }
}

#[test]
fn a_killed_dlock_takes_the_job_of_a_nested_one_with_it() {
    let lab = Lab::new();
    let script = format!("'{DLOCK}' run inner -- {IN_NEW_GROUP}; true");
    let (running, worker) = lab.start_job(&[], &script);
    running.signal(Signal::SIGKILL);
    await_end(worker);
}

#[test]
fn every_process_group_of_the_job_is_suspended_and_resumed() {
    let lab = Lab::new();
    let (running, worker) = lab.start_job(&[], &format!("{IN_NEW_GROUP}; true"));
    running.signal(Signal::SIGTSTP);
    await_stopped(running.id());
    await_stopped(worker);
    running.signal(Signal::SIGCONT);
    until("the worker to go on", || state(worker) != Some('T'));
    running.signal(Signal::SIGTERM);
    running.finish().exited(143);
}

/// A nested `dlock` has stopped its own job, and must check its lock before that goes on.
#[test]
fn a_process_that_someone_else_has_stopped_is_not_resumed() {
    let lab = Lab::new();
    let (running, worker) = lab.start_job(&[], &format!("echo $$ >shell; {IN_NEW_GROUP}; true"));
    let shell = lab.await_id("shell");
    nix::sys::signal::kill(worker, Signal::SIGSTOP).unwrap();
    await_stopped(worker);
    running.signal(Signal::SIGTSTP);
    await_stopped(running.id());
    await_stopped(shell);
    running.signal(Signal::SIGCONT);
    // The command's own group is resumed last.
    until("the command to go on", || state(shell) != Some('T'));
    assert_eq!(state(worker), Some('T'));
    running.signal(Signal::SIGTERM);
    running.finish().exited(143);
}

#[test]
fn the_lock_is_kept_until_every_process_group_of_the_job_has_ended() {
    let lab = Lab::new();
    let until_started = "until [ -e started ]; do sleep 0.02; done";
    let script = format!("timeout 90 sh -c '{WORK}' & {until_started}; exit 3");
    let (running, _) = lab.start_job(&[], &script);
    running.await_message("keeping the lock");
    assert!(lab.lock().is_some());
    lab.stop_work();
    running.finish().exited(3);
    assert_eq!(lab.lock(), None);
}

/// A script that answers `stop` with a line in a file. A stopped or killed process would not.
fn bystander(name: &str) -> String {
    let work = WORK.replace("started", name);
    format!("timeout 90 sh -c '{work}; echo >{name}-lived'")
}

/// Ends `dlock` in each way, and sees that the bystanders of these names outlive its job.
fn assert_spared(names: &[&str], start: impl Fn(&Lab) -> Running) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let lab = Lab::new();
        let running = start(&lab);
        let worker = lab.await_id("started");
        for name in names {
            lab.await_line(name);
        }
        running.signal(signal);
        running.finish();
        await_end(worker);
        lab.stop_work();
        for name in names {
            lab.await_line(&format!("{name}-lived"));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_in_a_new_session_is_no_part_of_the_job() {
    let script = format!("setsid {} & {IN_NEW_GROUP}; true", bystander("daemon"));
    assert_spared(&["daemon"], |lab| start(&mut lab.job(&[], &script)));
}

/// After the `exec`, they are children of `dlock`, in its session. One is orphaned only later.
#[test]
fn what_a_script_started_before_it_became_dlock_is_no_part_of_the_job() {
    let [child, orphan, other] = ["child", "orphan", "other"].map(bystander);
    let script = format!(
        "{child} &
         (until [ -e started ]; do sleep 0.02; done; {orphan} &) &
         '{DLOCK}' run other -- {other} &
         exec '{DLOCK}' run job -- {IN_NEW_GROUP}"
    );
    assert_spared(&["child", "orphan", "other"], |lab| {
        start(lab.enter(program("sh")).args(["-c", &script]))
    });
}

#[test]
fn max_hold_ends_the_job_and_then_frees_the_lock() {
    let lab = Lab::new();
    let script = format!("{IN_NEW_GROUP}; true");
    let (running, worker) = lab.start_job(&["--max-hold", "2s", "--ttl", "1h"], &script);
    running.finish().exited(76).said("--max-hold");
    assert_eq!((state(worker), lab.lock()), (None, None));
}

#[test]
fn a_job_that_cleans_up_after_max_hold_still_has_its_lock() {
    let lab = Lab::new();
    let options = ["--max-hold", "2s", "--kill-after", "10m"];
    let (running, _) = lab.start_job(&options, &format!("trap 'echo >told' TERM; {WORK}"));
    lab.await_line("told");
    lab.await_renewal();
    lab.stop_work();
    running.finish().exited(76);
}

#[test]
fn a_job_that_ends_within_max_hold_keeps_its_status() {
    let lab = Lab::new();
    let job = |max_hold| start(&mut lab.job(&["--max-hold", max_hold], "exit 3")).finish();
    job("1h").exited(3);
    job("0s").exited(64).said("--max-hold");
}
