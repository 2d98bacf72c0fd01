//! A rolling upgrade: processes of the last release and of this checkout share locks on each store.
//!
//! `tests/upgrade` builds the release and runs these tests. `tests/run` leaves them out.
//!
//! To cover a new kind of lock, add a `Mode` to the protocol and to `with_mode` in `upgrade-peer`,
//! write its scenario, and call that from `share_locks`.

#[allow(dead_code, reason = "the behaviour suite uses the other facts")]
#[path = "../behaviour/facts.rs"]
mod facts;
mod fleet;
mod journal;
mod peer;
#[path = "../../src/bin/upgrade-peer/protocol.rs"]
mod protocol;
mod scenarios;
mod several;

use lock_tests::{Deployment, Form};

use self::fleet::Fleet;
use self::protocol::Mode;
use self::protocol::Version::{Current, Released};

async fn share_locks(form: Form) {
    let deployment = Deployment::start(form).with_restart_delay();
    let fleet = &Fleet::start(&deployment, "upgrade:", "upgrade:").await;
    scenarios::contenders_take_turns(fleet, Mode::Plain).await;
    // These mostly wait, and each has a key and processes of its own.
    let in_order = async |a, b| {
        tokio::join!(
            scenarios::a_waiter_enters_after_the_holder(fleet, a, b),
            scenarios::waiters_enter_in_order(fleet, a, b, Mode::Plain),
            scenarios::waiters_enter_in_order(fleet, a, b, Mode::Fair),
            scenarios::a_killed_holders_lock_passes_on(fleet, a, b),
            scenarios::min_hold_outlasts_the_release(fleet, a, b),
            scenarios::an_operator_sees_and_frees_the_lock(fleet, a, b),
        )
    };
    in_order(Released, Current).await;
    in_order(Current, Released).await;

    let in_mode = async |is_honoured: bool, mode| {
        if is_honoured {
            scenarios::contenders_take_turns(fleet, mode).await;
            tokio::join!(
                several::an_old_writer_waits_for_every_holder_and_for_no_later_one(fleet, mode, 1),
                several::an_old_writer_waits_for_every_holder_and_for_no_later_one(fleet, mode, 2),
                several::killed_holders_do_not_block_an_old_writer_for_good(fleet, mode),
                several::waiters_enter_together_after_an_old_writer(fleet, mode),
            );
        }
    };
    tokio::join!(
        in_mode(fleet.facts.shared, Mode::Shared),
        in_mode(fleet.facts.limit, Mode::Limited(3)),
        several::a_downgrade_keeps_a_queued_old_writer_out(fleet),
        several::a_leader_and_a_holder_exclude_each_other(fleet, Current, Released),
    );

    if fleet.release_has_modes().await {
        let together = async |is_honoured: bool, mode| {
            if is_honoured {
                several::holders_of_both_versions_share_a_key(fleet, mode).await;
            }
        };
        tokio::join!(
            together(fleet.facts.shared, Mode::Shared),
            together(fleet.facts.limit, Mode::Limited(3)),
            several::a_leader_and_a_holder_exclude_each_other(fleet, Released, Current),
        );
    }
}

macro_rules! both_versions_share_locks_on {
    ($($name:ident: $form:ident,)*) => {
        mod both_versions_share_locks_on {
            $(
                #[tokio::test]
                #[ignore = "tests/upgrade runs it"]
                async fn $name() {
                    super::share_locks(lock_tests::Form::$form).await;
                }
            )*
        }
    };
}

lock_tests::with_server_forms!(both_versions_share_locks_on);

/// The controls. Under different prefixes the versions miss each other's locks, as they would after
/// a change of format, and the scenarios must notice.
mod different_prefixes_are_caught {
    use super::*;

    async fn on_a_split_fleet(scenario: impl AsyncFnOnce(&Fleet)) {
        let deployment = Deployment::start(Form::Redis).with_restart_delay();
        scenario(&Fleet::start(&deployment, "old:", "new:").await).await;
    }

    #[tokio::test]
    #[ignore = "tests/upgrade runs it"]
    #[should_panic(expected = "two bodies overlap")]
    async fn by_contenders() {
        on_a_split_fleet(async |fleet| scenarios::contenders_take_turns(fleet, Mode::Plain).await)
            .await;
    }

    #[tokio::test]
    #[ignore = "tests/upgrade runs it"]
    #[should_panic(expected = "is not kept out")]
    async fn by_a_waiter() {
        on_a_split_fleet(async |fleet| {
            scenarios::a_waiter_enters_after_the_holder(fleet, Released, Current).await
        })
        .await;
    }

    #[tokio::test]
    #[ignore = "tests/upgrade runs it"]
    #[should_panic(expected = "describes the lock")]
    async fn by_an_operator() {
        on_a_split_fleet(async |fleet| {
            scenarios::an_operator_sees_and_frees_the_lock(fleet, Current, Released).await
        })
        .await;
    }
}
