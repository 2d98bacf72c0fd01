//! Medians, rates and quantiles of the workers' samples.

use crate::figure::Spread;
use crate::job::Sample;

/// The samples of one contender's processes, from one round.
pub struct Round(pub Vec<Sample>);

/// All the rounds of one contender.
pub struct Rounds(pub Vec<Round>);

impl Rounds {
    pub fn median(&self, figure: impl Fn(&Round) -> f64) -> Spread {
        let values = || self.0.iter().map(&figure);
        Spread {
            median: quantile(values().collect(), 0.5),
            low: values().fold(f64::INFINITY, f64::min),
            high: values().fold(f64::NEG_INFINITY, f64::max),
        }
    }

    /// The median of a figure of the first process.
    pub fn median_of(&self, figure: impl Fn(&Sample) -> f64) -> Spread {
        self.median(|round| figure(&round.0[0]))
    }

    pub fn rate(&self) -> Spread {
        self.median(Round::rate)
    }
}

impl Round {
    fn cycles(&self) -> impl Iterator<Item = f64> {
        self.0
            .iter()
            .flat_map(|sample| &sample.cycles)
            .map(|cycles| *cycles as f64)
    }

    pub fn mean(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        self.0.iter().map(figure).sum::<f64>() / self.0.len() as f64
    }

    /// Cycles a second.
    pub fn rate(&self) -> f64 {
        self.cycles().sum::<f64>() / self.0[0].elapsed.as_secs_f64()
    }

    /// Jain's index of the tasks' shares: 1 if all are equal.
    pub fn fairness(&self) -> f64 {
        let squares: f64 = self.cycles().map(|cycles| cycles * cycles).sum();
        self.cycles().sum::<f64>().powi(2) / (self.cycles().count() as f64 * squares)
    }

    /// In microseconds.
    pub fn wait(&self, share: f64) -> f64 {
        let waits = self.0.iter().flat_map(|sample| &sample.waits);
        quantile(waits.map(|nanos| *nanos as f64 / 1e3).collect(), share)
    }

    /// How many bodies ran at once, on average, from the start of the first to the end of the last.
    pub fn bodies_at_once(&self) -> f64 {
        let bodies = || self.0.iter().flat_map(|sample| &sample.bodies);
        let first = bodies().map(|(began, _)| *began).min().unwrap_or_default();
        let last = bodies().map(|(_, ended)| *ended).max().unwrap_or_default();
        bodies().map(|(began, ended)| ended - began).sum::<u64>() as f64 / (last - first) as f64
    }

    /// The median time from the end of a body to the start of the next in another process, in
    /// microseconds.
    pub fn hand_off(&self) -> f64 {
        let mut bodies = Vec::new();
        for (process, sample) in self.0.iter().enumerate() {
            bodies.extend(
                sample
                    .bodies
                    .iter()
                    .map(|(began, ended)| (*began, *ended, process)),
            );
        }
        bodies.sort_unstable();
        let passes = bodies.windows(2).filter(|pair| pair[0].2 != pair[1].2);
        quantile(
            passes
                .map(|pair| pair[1].0.saturating_sub(pair[0].1) as f64 / 1e3)
                .collect(),
            0.5,
        )
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let index = (values.len() as f64 * share) as usize;
    values.get(index).copied().unwrap_or(f64::NAN)
}
