//! The results, as Markdown tables.

use std::fmt;

use crate::chart::Chart;
use crate::figure::Figure;

#[derive(Default)]
pub struct Report {
    targets: Vec<[String; 5]>,
    stores: Vec<[String; 5]>,
    growths: Vec<[String; 5]>,
    pub chart: Chart,
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Ten times the work should cost about ten times as much. The margin is for caches, and for
/// tables that double in size.
pub const TENFOLD: Target = Target::AtMost(13.0);

impl Target {
    fn verdict(&self, figure: Figure) -> String {
        let (sign, bound, met) = match *self {
            Self::AtLeast(bound) => ("≥", bound, figure.value() >= bound),
            Self::AtMost(bound) => ("≤", bound, figure.value() <= bound),
            Self::None => return String::new(),
        };
        format!("{sign} {bound}: {}", if met { "met" } else { "**missed**" })
    }
}

impl Report {
    /// A row whose target is on the ratio of our figure to another.
    pub fn ratio(
        &mut self,
        work: &str,
        ours: Figure,
        (name, theirs): (&str, Figure),
        target: Target,
    ) {
        let ratio = Figure::Times((ours.value() / theirs.value()).into());
        let (theirs, verdict) = (
            format!("{name}: {}", theirs.with_range()),
            target.verdict(ratio),
        );
        self.targets.push([
            work.into(),
            ours.with_range(),
            theirs,
            ratio.to_string(),
            verdict,
        ]);
    }

    /// A row whose target is on our figure itself.
    pub fn figure(&mut self, work: &str, ours: Figure, target: Target) {
        let verdict = target.verdict(ours);
        self.targets.push([
            work.into(),
            ours.with_range(),
            String::new(),
            String::new(),
            verdict,
        ]);
    }

    /// A row for work at two sizes, whose target is on the growth of both time and memory.
    pub fn growth(
        &mut self,
        [store, work]: [&str; 2],
        [few, many]: [usize; 2],
        figures: [[Figure; 2]; 2],
        target: Target,
    ) {
        let ratio = |[less, more]: [Figure; 2]| more.value() / less.value();
        let cell = |pair: [Figure; 2]| {
            format!(
                "{}, {}: {}",
                pair[0],
                pair[1],
                Figure::Times(ratio(pair).into())
            )
        };
        let worst = figures.map(ratio).into_iter().max_by(f64::total_cmp);
        let [time, memory] = figures.map(cell);
        self.growths.push([
            store.into(),
            format!("{work}: {few}, {many}"),
            time,
            memory,
            target.verdict(Figure::Times(worst.unwrap_or(f64::NAN).into())),
        ]);
    }

    pub fn store(&mut self, name: &str, figures: [Figure; 4]) {
        let [alone, acquire, many, hand_off] = figures.map(Figure::with_range);
        self.stores
            .push([name.into(), alone, acquire, many, hand_off]);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = ["Work", "Ours", "Beside", "Ratio", "Target"];
        let stores = [
            "Store",
            "One task",
            "Median acquire",
            "64 tasks, distinct keys",
            "Hand-off",
        ];
        let growths = ["Store", "Work", "Time", "Memory", "Target"];
        for (header, rows) in [
            (targets, &self.targets),
            (stores, &self.stores),
            (growths, &self.growths),
        ] {
            if !rows.is_empty() {
                writeln!(f, "\n| {} |\n|---|---|---|---|---|", header.join(" | "))?;
                rows.iter()
                    .try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))?;
            }
        }
        Ok(())
    }
}
