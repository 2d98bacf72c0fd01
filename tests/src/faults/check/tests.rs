//! Each rule on a small history, with times in milliseconds and a lease of 1,000.

use std::ops::Range;

use super::*;
use crate::faults::history::{BlockedLog, CallId, Fault, Part};

fn at(millis: u64) -> Stamp {
    Stamp::default() + Duration::from_millis(millis)
}

/// A call on key 0 that enters at once, and returns.
fn call(worker: usize, token: u64, [entered, vouched, left]: [u64; 3]) -> Call {
    Call {
        id: CallId {
            worker,
            life: 0,
            serial: entered,
        },
        key: 0,
        part: Part::Writer,
        called: at(entered),
        section: Some(Section {
            token,
            entered: at(entered),
            vouched: at(vouched),
            left: Some(at(left)),
            saw_loss: false,
            ran_to_end: true,
        }),
        outcome: Some(Outcome::Returned),
    }
}

fn cut(worker: usize, time: Range<u64>) -> Fault {
    Fault {
        name: "a cut".into(),
        worker: Some(worker),
        span: at(time.start)..at(time.end),
        cut_off: Some(at(time.start)..at(time.end)),
        grants_twice: None,
    }
}

fn two_primaries(time: Range<u64>) -> Fault {
    Fault {
        worker: None,
        cut_off: None,
        grants_twice: Some(at(time.start)..at(time.end)),
        ..cut(0, time)
    }
}

/// Adds a faultless end, in which each worker gets each key.
fn history(calls: &[Call], faults: &[Fault]) -> History {
    let end = (0..WORKERS * KEYS).map(|turn| {
        let time = 10_000 + 10 * turn as u64;
        Call {
            key: turn % KEYS,
            ..call(turn / KEYS, time, [time, time + 1, time + 2])
        }
    });
    History {
        calls: calls.iter().cloned().chain(end).collect(),
        faults: faults.to_vec(),
        calm: at(10_000),
        ..History::default()
    }
}

fn broken(history: &History) -> Vec<Rule> {
    check(history).iter().map(|found| found.rule).collect()
}

fn judge(calls: &[Call], faults: &[Fault]) -> Vec<Rule> {
    broken(&history(calls, faults))
}

#[test]
fn holders_in_turn_pass() {
    let calls = [call(0, 1, [0, 4, 5]), call(1, 2, [5, 8, 9])];
    assert_eq!(judge(&calls, &[]), []);
}

#[test]
fn a_missing_element_is_a_lost_update_only_in_the_fenced_set() {
    let mut history = history(&[], &[]);
    history.unfenced.acknowledged.push(CallId::default());
    assert_eq!(broken(&history), []);
    history.fenced.acknowledged.push(CallId::default());
    assert_eq!(broken(&history), [Rule::LostUpdate]);
    history.fenced.kept.insert(CallId::default());
    assert_eq!(broken(&history), []);
}

#[test]
fn tokens_may_neither_fall_nor_repeat_even_with_two_primaries() {
    for later in [6, 7] {
        let calls = [call(0, 7, [0, 4, 5]), call(1, later, [30, 34, 35])];
        assert_eq!(judge(&calls, &[]), [Rule::TokenOrder]);
        let loss = two_primaries(10..20);
        assert_eq!(judge(&calls, &[loss]), [Rule::TokenOrder]);
    }
}

#[test]
fn a_holder_that_stalls_before_its_first_line_may_seem_to_come_late() {
    let stalled = Call {
        called: at(0),
        ..call(0, 1, [1500, 1, 1505])
    };
    assert_eq!(judge(&[stalled, call(1, 2, [1100, 1104, 1105])], &[]), []);
}

#[test]
fn two_claims_at_once_overlap_even_across_a_pause() {
    let calls = [call(0, 1, [0, 800, 801]), call(1, 2, [500, 504, 505])];
    assert_eq!(judge(&calls, &[]), [Rule::Overlap]);
    assert_eq!(judge(&calls, &[cut(0, 10..700)]), [Rule::Overlap]);
}

#[test]
fn an_overlap_is_found_behind_sections_that_are_in_order() {
    let calls = [
        call(0, 1, [0, 800, 801]),
        call(1, 2, [900, 901, 902]),
        call(2, 3, [500, 504, 505]),
    ];
    assert_eq!(judge(&calls, &[]), [Rule::Overlap, Rule::TokenOrder]);
}

#[test]
fn a_body_that_stood_still_until_its_lease_ran_out_may_overlap() {
    let calls = [call(0, 1, [0, 2, 1500]), call(1, 2, [1000, 1004, 1005])];
    assert_eq!(judge(&calls, &[]), []);
}

#[test]
fn a_lock_freed_under_a_running_body_is_an_overlap() {
    let too_soon = [call(0, 1, [0, 2, 60]), call(1, 2, [50, 54, 55])];
    assert_eq!(judge(&too_soon, &[]), [Rule::Overlap]);
    let no_pause = [call(0, 1, [0, 1499, 1503]), call(1, 2, [1500, 1504, 1505])];
    assert_eq!(judge(&no_pause, &[]), [Rule::Overlap]);
}

#[test]
fn an_old_primary_excuses_an_overlap_for_one_lease() {
    let calls = [call(0, 1, [0, 1400, 1401]), call(1, 2, [500, 504, 505])];
    assert_eq!(judge(&calls, &[two_primaries(400..450)]), []);
    let (early, late) = (two_primaries(100..200), two_primaries(600..700));
    for loss in [early, late] {
        assert_eq!(judge(&calls, &[loss]), [Rule::Overlap]);
    }
}

#[test]
fn a_fail_over_excuses_no_overlap_while_the_old_primary_is_away() {
    let calls = [call(0, 1, [0, 1400, 1401]), call(1, 2, [500, 504, 505])];
    let fail_over = Fault {
        span: at(100)..at(700),
        ..two_primaries(600..700)
    };
    assert_eq!(judge(&calls, &[fail_over]), [Rule::Overlap]);
}

fn playing(part: Part, call: Call) -> Call {
    Call { part, ..call }
}

#[test]
fn readers_may_overlap_each_other_with_any_tokens_but_not_a_writer() {
    let reader = |token, times| playing(Part::Reader, call(0, token, times));
    let readers = [
        reader(3, [0, 800, 801]),
        reader(3, [10, 20, 21]),
        reader(2, [30, 40, 41]),
    ];
    let with = |other| judge(&[&readers[..], &[other]].concat(), &[]);
    assert_eq!(with(call(1, 4, [801, 804, 805])), []);
    assert_eq!(with(call(1, 4, [500, 504, 505])), [Rule::Overlap]);
    assert!(with(call(1, 3, [900, 904, 905])).contains(&Rule::TokenOrder));
    assert_eq!(with(call(1, 1, [900, 904, 905])), [Rule::TokenOrder]);

    let late_reader = [call(1, 5, [0, 4, 5]), reader(4, [10, 20, 21])];
    assert_eq!(judge(&late_reader, &[]), [Rule::TokenOrder]);
}

#[test]
fn two_leaders_may_not_have_one_term() {
    let leader = |worker, times| playing(Part::Leader, call(worker, 7, times));
    let calls = [leader(0, [0, 4, 5]), leader(1, [30, 34, 35])];
    assert_eq!(judge(&calls, &[]), [Rule::TokenOrder]);
}

#[test]
fn the_weights_inside_must_fit_the_smallest_limit() {
    let permit = |limit, weight, times| playing(Part::Permit { limit, weight }, call(0, 1, times));
    let inside = [permit(3, 1, [0, 800, 801]), permit(3, 1, [10, 600, 900])];
    let with = |other, faults| judge(&[&inside[..], &[other]].concat(), faults);
    assert_eq!(with(permit(3, 1, [500, 504, 505]), &[]), []);
    assert_eq!(with(permit(3, 2, [700, 704, 705]), &[]), []);
    let loss = [two_primaries(400..450)];
    for (limit, weight) in [(3, 2), (2, 1)] {
        let one_too_many = permit(limit, weight, [500, 504, 505]);
        assert_eq!(with(one_too_many.clone(), &[]), [Rule::LimitExceeded]);
        assert_eq!(with(one_too_many, &loss), []);
    }
}

#[test]
fn a_worker_that_was_cut_off_for_a_lease_holds_nothing() {
    let faults = [cut(0, 100..1500)];
    for times in [[0, 1101, 1102], [0, 1501, 1502], [1200, 1200, 1201]] {
        assert_eq!(judge(&[call(0, 1, times)], &faults), [Rule::PastDeadline]);
        assert_eq!(judge(&[call(1, 1, times)], &faults), []);
        assert_eq!(judge(&[call(0, 1, times)], &[cut(0, 100..1000)]), []);
    }
    for times in [[0, 1099, 1600], [1501, 1505, 1506]] {
        assert_eq!(judge(&[call(0, 1, times)], &faults), []);
    }
}

#[test]
fn an_outcome_must_match_what_the_body_did() {
    let finished = call(0, 1, [0, 4, 5]);
    let with = |outcome| Call {
        outcome: Some(outcome),
        ..finished.clone()
    };
    let never_started = Call {
        section: None,
        ..finished.clone()
    };
    let wrong = [
        with(Outcome::Lost),
        with(Outcome::Refused("busy".into())),
        with(Outcome::Unexpected("bad password".into())),
        never_started,
    ];
    for call in wrong {
        assert_eq!(judge(&[call], &[]), [Rule::WrongOutcome]);
    }
}

fn harmless_blocked_log() -> BlockedLog {
    BlockedLog {
        worker: 0,
        span: at(1000)..at(5100),
        unblocked: at(5000),
        kept_in_store: true,
        kept_in_memory: true,
        told_of_loss: at(2000),
    }
}

fn judge_log(log: &BlockedLog, faults: &[Fault]) -> Vec<Rule> {
    broken(&History {
        blocked_logs: vec![log.clone()],
        ..history(&[], faults)
    })
}

#[test]
fn only_a_fault_of_the_servers_excuses_a_loss_under_a_blocked_log() {
    let mut log = harmless_blocked_log();
    assert_eq!(judge_log(&log, &[]), []);
    log.kept_in_store = false;
    assert_eq!(judge_log(&log, &[two_primaries(2000..2100)]), []);
    for no_excuse in [
        two_primaries(0..900),
        two_primaries(5200..5300),
        cut(1, 2000..2100),
    ] {
        assert_eq!(judge_log(&log, &[no_excuse]), [Rule::LostToLog]);
    }
    log.kept_in_memory = false;
    assert_eq!(
        judge_log(&log, &[two_primaries(2000..2100)]),
        [Rule::LostToLog]
    );
}

#[test]
fn a_notice_of_loss_may_not_wait_for_the_log() {
    let log = BlockedLog {
        told_of_loss: at(5001),
        ..harmless_blocked_log()
    };
    assert_eq!(judge_log(&log, &[]), [Rule::NoticeHeldUpByLog]);
}

#[test]
fn only_a_call_after_the_faults_is_progress() {
    let mut history = history(&[], &[]);
    history.calm = at(10_001);
    assert_eq!(broken(&history), [Rule::NoProgress]);
}

#[test]
fn anything_stored_at_rest_is_a_leftover() {
    let mut history = history(&[], &[]);
    history.leftovers.push("faults:set:0".into());
    assert_eq!(broken(&history), [Rule::Leftover]);
}
