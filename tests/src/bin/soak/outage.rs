//! Memory while the store is down.

use lock_tests::faults::{Outage, Symptom};
use lock_tests::memory;
use lock_tests::{Deployment, Form};

/// The MiB by which memory may grow over the last 70,000 calls: 30 bytes a call.
const SLACK: f64 = 2.0;

/// Prints the figures, and says whether memory stayed flat.
pub async fn run(store: Form, black_hole: bool) -> bool {
    let outage = Outage {
        symptom: if black_hole {
            Symptom::BlackHoled
        } else {
            Symptom::Refusing
        },
        calls: 100_000,
        callers: 2_000,
    };
    let deployment = Deployment::start(store);
    let mut samples = Vec::new();
    let report = outage
        .run(&deployment, || samples.push(memory::own()))
        .await;
    println!("{store}: {outage:?}");
    println!("MiB resident after each tenth of the calls: {samples:.1?}");
    println!("latest failure: {:.0?} late", report.latest_failure);
    println!("service resumed after {:.0?}", report.resumed_after);
    let (early, late) = samples.split_at(3);
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    peak(late) <= peak(early) + SLACK
}
