//! `dlock run`, when the password changes while it waits.

use crate::lab::{Lab, start};

#[test]
fn a_wait_outlasts_a_password_file_that_follows_late() {
    let lab = Lab::new();
    let set_password = |word| {
        let rules = [
            "ACL", "SETUSER", "app", "reset", "on", word, "~*", "&*", "+@all",
        ];
        lab.redis.command::<()>(&rules);
    };
    set_password(">first");
    lab.folder.write("password", "first");
    let url = format!(
        "redis://app@127.0.0.1:{}?password_file=password",
        lab.redis.port()
    );
    let guard = lab.hold("job");
    let running = start(lab.job(&["--wait", "forever"], "true").env("LOCK_URL", url));
    lock_tests::wait::until("a waiter", || lab.waiters() == 1);

    set_password(">second");
    lab.redis.command::<()>(&["CLIENT", "KILL", "USER", "app"]);
    running.await_message("refused the user name or password");
    lab.folder.write("password", "second");
    drop(guard);
    running.finish().exited(0).said("lock store unavailable");
}
