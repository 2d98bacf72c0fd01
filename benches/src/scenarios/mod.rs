//! What is measured, and the targets.

mod costs;
mod distinct;
mod features;
mod fleet;
mod hot_key;
mod modes;
mod scale;
mod stores;

use anyhow::Result;
use clap::ValueEnum;
use lock_tests::server::Redis;

use crate::figure::Figure::{self, PerSecond};
use crate::race::Race;
use crate::report::Report;
use crate::statistics::Rounds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// From 1 to 256 tasks, with a fresh key for each call.
    Distinct,
    /// Many tasks on one key.
    HotKey,
    /// Readers, permits and leaders.
    Modes,
    /// Many held locks, and a nested call.
    Costs,
    /// A Redis that may evict, and Redlock with two of five nodes silent.
    Degraded,
    /// Every form of store.
    Stores,
    /// Hundreds of clients, on every form of store.
    Fleet,
    /// Each feature, small and large, on every form of store. It runs only if it is named.
    Features,
    /// Ten times the held locks and the waiters, on every form of store. It runs only if it is named.
    Scale,
}

impl Scenario {
    pub fn usual() -> Vec<Self> {
        let all = Self::value_variants().iter().copied();
        all.filter(|one| !matches!(one, Self::Features | Self::Scale))
            .collect()
    }

    pub fn run(self, race: &Race, report: &mut Report) -> Result<()> {
        let redis = || Redis::start(&[]);
        match self {
            Self::Distinct => distinct::run(&redis(), race, report),
            Self::HotKey => hot_key::run(&redis(), race, report),
            Self::Modes => modes::run(&redis(), race, report),
            Self::Costs => costs::run(&redis(), race, report),
            Self::Degraded => stores::degraded(&redis(), race, report),
            Self::Stores => stores::run(race, report),
            Self::Fleet => fleet::run(race, report),
            Self::Features => features::run(race, report),
            Self::Scale => scale::run(race, report),
        }
    }
}

fn rate(rounds: Rounds) -> Figure {
    PerSecond(rounds.rate())
}
