//! A measured value, and how it is printed.

use std::fmt;
use std::ops::Div;

/// The median of some rounds, and their range.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl From<f64> for Spread {
    /// A value that was measured once, or not at all.
    fn from(value: f64) -> Self {
        Self {
            median: value,
            low: value,
            high: value,
        }
    }
}

/// A figure with its unit.
#[derive(Clone, Copy)]
pub enum Figure {
    PerSecond(Spread),
    Micros(Spread),
    Bytes(Spread),
    Percent(Spread),
    Times(Spread),
    Index(Spread),
    Count(Spread),
    Decimal(Spread),
}

impl Figure {
    fn spread(self) -> Spread {
        let (Self::PerSecond(spread)
        | Self::Micros(spread)
        | Self::Bytes(spread)
        | Self::Percent(spread)
        | Self::Times(spread)
        | Self::Index(spread)
        | Self::Count(spread)
        | Self::Decimal(spread)) = self;
        spread
    }

    /// The median.
    pub fn value(self) -> f64 {
        self.spread().median
    }

    /// What to divide a value by, how many decimals to print, and the unit.
    fn scale(self) -> (f64, usize, &'static str) {
        match (self, self.value()) {
            (Self::PerSecond(_), 1e4..) => (1e3, 1, "k/s"),
            (Self::PerSecond(_), _) => (1.0, 0, "/s"),
            (Self::Micros(_), ..1.0) => (1e-3, 0, " ns"),
            (Self::Micros(_), ..1e3) => (1.0, 0, " µs"),
            (Self::Micros(_), _) => (1e3, 1, " ms"),
            (Self::Bytes(_), 1e5..) => (1e6, 1, " MB"),
            (Self::Bytes(_), _) => (1.0, 0, " B"),
            (Self::Percent(_), _) => (1.0, 1, "%"),
            (Self::Times(_), _) => (1.0, 2, "×"),
            (Self::Index(_), _) => (1.0, 3, ""),
            (Self::Decimal(_), _) => (1.0, 2, ""),
            (Self::Count(_), _) => (1.0, 0, ""),
        }
    }

    /// As in `67.4k/s (61.0 to 70.2)`.
    pub fn with_range(self) -> String {
        let (Spread { low, high, .. }, (divisor, decimals, _)) = (self.spread(), self.scale());
        let [low, high] = [low, high].map(|value| format!("{:.decimals$}", value / divisor));
        if low == high {
            self.to_string()
        } else {
            format!("{self} ({low} to {high})")
        }
    }
}

/// The ratio of the medians.
impl Div for Figure {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self::Times((self.value() / other.value()).into())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (divisor, decimals, unit) = self.scale();
        write!(f, "{:.decimals$}{unit}", self.value() / divisor)
    }
}
