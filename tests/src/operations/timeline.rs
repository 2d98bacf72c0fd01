//! Compares the times of a caller's grants with those of the probe's writes.

use std::time::Duration;

use crate::faults::Stamp;

/// A store that takes none of the probe's writes for longer than this is away.
const AWAY: Duration = Duration::from_millis(800);

/// The longest time from one event to the next.
pub(super) fn longest_gap(events: &[Stamp]) -> Duration {
    let gaps = events.windows(2).map(|pair| pair[1] - pair[0]);
    gaps.max().unwrap_or_default()
}

/// The longest time for which the store took writes and the caller got no grant. After an outage,
/// that is the time from the store's return to the next grant.
pub(super) fn longest_lag(grants: &[Stamp], writes: &[Stamp]) -> Duration {
    let spans = writes.chunk_by(|&earlier, &later| later - earlier <= AWAY);
    let lags = spans.flat_map(|span| {
        let (back, gone) = (span[0], span[span.len() - 1]);
        let gaps = grants.windows(2);
        gaps.map(move |gap| gap[1].min(gone) - gap[0].max(back))
    });
    lags.max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    /// An event every half second during these seconds.
    fn during(spans: &[RangeInclusive<u32>]) -> Vec<Stamp> {
        let halves = spans.iter().flat_map(|s| 2 * s.start()..=2 * s.end());
        let stamp = |half| Stamp::default() + Duration::from_millis(500) * half;
        halves.map(stamp).collect()
    }

    #[test]
    fn the_lag_leaves_out_the_time_for_which_the_store_was_away() {
        let (grants, writes) = (during(&[0..=2, 9..=12]), during(&[0..=2, 7..=12]));
        assert_eq!(longest_gap(&grants), Duration::from_secs(7));
        assert_eq!(longest_lag(&grants, &writes), Duration::from_secs(2));
    }

    #[test]
    fn a_second_outage_does_not_hide_the_lag_after_the_first() {
        let writes = during(&[0..=1, 3..=8, 10..=12]);
        let lag = longest_lag(&during(&[0..=1, 11..=12]), &writes);
        assert_eq!(lag, Duration::from_secs(5));
    }
}
