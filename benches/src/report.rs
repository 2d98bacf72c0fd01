//! The results, as Markdown tables.

use std::fmt;

use crate::chart::Chart;
use crate::figure::Figure;

/// The cell for what a store lacks, or what was not measured on it.
pub const ABSENT: &str = "–";
const COMPARISONS: &[&str] = &["Work", "Ours", "Beside", "Ratio"];

#[derive(Default)]
pub struct Report {
    tables: Vec<Table>,
    pub chart: Chart,
}

struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Ten times the work should cost about ten times as much. The margin is for caches, and for
/// tables that double in size.
const TENFOLD: Target = Target::AtMost(13.0);

impl Target {
    /// The figure with its target, and in bold if it misses that.
    pub fn mark(&self, figure: Figure) -> String {
        match *self {
            Self::AtLeast(bound) if figure.value() >= bound => format!("{figure} (≥ {bound})"),
            Self::AtMost(bound) if figure.value() <= bound => format!("{figure} (≤ {bound})"),
            Self::AtLeast(bound) => format!("**{figure}** (≥ {bound})"),
            Self::AtMost(bound) => format!("**{figure}** (≤ {bound})"),
            Self::None => figure.to_string(),
        }
    }
}

impl Report {
    /// Adds a row to the table with this header.
    pub fn row(&mut self, header: &[&'static str], cells: impl IntoIterator<Item = String>) {
        let row = cells.into_iter().collect();
        match self.tables.iter_mut().find(|table| table.header == header) {
            Some(table) => table.rows.push(row),
            None => self.tables.push(Table {
                header: header.to_vec(),
                rows: vec![row],
            }),
        }
    }

    /// A row whose target is on the ratio of our figure to another.
    pub fn ratio(
        &mut self,
        work: &str,
        ours: Figure,
        (name, theirs): (&str, Figure),
        target: Target,
    ) {
        let (beside, ratio) = (format!("{name}: {theirs}"), target.mark(ours / theirs));
        self.row(COMPARISONS, [work.into(), ours.with_range(), beside, ratio]);
    }

    /// A row whose target is on our figure itself.
    pub fn figure(&mut self, work: &str, ours: Figure, target: Target) {
        self.row(
            COMPARISONS,
            [work.into(), target.mark(ours), String::new(), String::new()],
        );
    }

    /// A row for work at two sizes, with the growth of its time and of its memory.
    pub fn growth(
        &mut self,
        [store, work]: [&str; 2],
        [few, many]: [usize; 2],
        figures: [[Figure; 2]; 2],
    ) {
        let cell =
            |[less, more]: [Figure; 2]| format!("{less}, {more}: {}", TENFOLD.mark(more / less));
        let [time, memory] = figures.map(cell);
        let cells = [store.into(), format!("{work}: {few}, {many}"), time, memory];
        self.row(&["Store", "Work", "Time", "Memory"], cells);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Table { header, rows } in &self.tables {
            writeln!(
                f,
                "\n| {} |\n|{}",
                header.join(" | "),
                "---|".repeat(header.len())
            )?;
            for row in rows {
                writeln!(f, "| {} |", row.join(" | "))?;
            }
        }
        Ok(())
    }
}
