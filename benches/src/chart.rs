//! The chart, as SVG: throughput against the number of tasks, and then bars.

use crate::figure::Figure;

#[derive(Default)]
pub struct Chart {
    /// For each number of tasks, the rate of each of the [`CONTENDERS`].
    pub rates: Vec<(usize, [Figure; 3])>,
    pub panels: Vec<Panel>,
}

/// One comparison. Its first bar is ours.
pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, Figure)>,
}

/// Each with its colour.
const CONTENDERS: [(&str, &str); 3] = [
    ("lock-runtime", "#1f6feb"),
    ("bare", "#9aa4af"),
    ("rslock", "#d4a72c"),
];

const WIDTH: usize = 680;
const LABELS: usize = 150;
const LONGEST_BAR: f64 = 440.0;
const LINE: usize = 22;

/// The edges of the plot of rates.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 520.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 270.0;
/// The cycles a second between two of its grid lines.
const GRID: f64 = 25_000.0;

impl Chart {
    pub fn draw(&self) -> String {
        let (mut shapes, mut y) = match self.rates.len() {
            0 | 1 => (String::new(), 0),
            _ => (self.plot(), BOTTOM as usize + 2 * LINE),
        };
        for Panel { title, bars } in &self.panels {
            y += LINE + 8;
            shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
            let largest = bars
                .iter()
                .map(|(_, figure)| figure.value())
                .fold(0.0, f64::max);
            for (index, (name, figure)) in bars.iter().enumerate() {
                y += LINE;
                let length = (figure.value() / largest * LONGEST_BAR).max(1.0) as usize;
                let colour = CONTENDERS[index.min(1)].1;
                let (top, name_end, figure_start) = (y - 13, LABELS - 8, LABELS + length + 6);
                shapes += &format!(
                    "<text x='{name_end}' y='{y}' text-anchor='end'>{name}</text>\
                 <rect x='{LABELS}' y='{top}' width='{length}' height='16' fill='{colour}'/>\
                 <text x='{figure_start}' y='{y}'>{figure}</text>\n"
                );
            }
        }
        let height = y + LINE;
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <rect width='{WIDTH}' height='{height}' fill='white'/>\n{shapes}</svg>\n"
        )
    }

    /// The numbers of tasks are evenly spaced, as they rise by one factor.
    fn plot(&self) -> String {
        let rates = self.rates.iter().flat_map(|(_, rates)| rates);
        let lines = (rates.map(|rate| rate.value()).fold(0.0, f64::max) / GRID).ceil();
        let x = |step: usize| LEFT + (RIGHT - LEFT) * step as f64 / (self.rates.len() - 1) as f64;
        let y = |rate: f64| BOTTOM - (BOTTOM - TOP) * rate / (lines * GRID);

        let title = "Calls a second, by the number of tasks, on fresh keys (more is better)";
        let mut shapes = format!("<text x='12' y='30' font-weight='bold'>{title}</text>\n");
        for rate in (0..=lines as u32).map(|line| f64::from(line) * GRID) {
            let (y, thousands) = (y(rate), rate / 1e3);
            shapes += &format!(
                "<path d='M{LEFT} {y:.0}H{RIGHT}' stroke='#e4e7ea'/>\
                 <text x='{LEFT}' y='{y:.0}' dx='-8' dy='4' text-anchor='end'>{thousands}k</text>\n"
            );
        }
        for (step, (tasks, _)) in self.rates.iter().enumerate() {
            let x = x(step);
            shapes += &format!(
                "<text x='{x:.0}' y='{BOTTOM}' dy='20' text-anchor='middle'>{tasks}</text>\n"
            );
        }
        for (index, (name, colour)) in CONTENDERS.into_iter().enumerate() {
            let rates = self.rates.iter().map(|(_, rates)| rates[index].value());
            let points = rates
                .enumerate()
                .map(|(step, rate)| format!("{:.0},{:.0}", x(step), y(rate)));
            let (points, legend) = (
                points.collect::<Vec<_>>().join(" "),
                TOP as usize + index * LINE,
            );
            shapes += &format!(
                "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='3'/>\
                 <path d='M{RIGHT} {legend}m20 0h20' stroke='{colour}' stroke-width='3'/>\
                 <text x='{RIGHT}' y='{legend}' dx='46' dy='4'>{name}</text>\n"
            );
        }
        shapes
    }
}
