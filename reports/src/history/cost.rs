//! What a test takes, and whether that has changed.

use serde::Serialize;

use crate::{median, text};

const FEWEST_PASSES_FOR_A_TREND: usize = 6;
/// A smaller change is not worth a person's notice.
const NOTABLE_FACTOR: f64 = 1.25;
const NOTABLE_SECONDS: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Cost {
    /// The median of its passes or, if it has none, of all its attempts.
    pub seconds: f64,
    /// Of all attempts in all runs.
    pub total_seconds: f64,
    /// The median of the latest third of its passes, divided by that of the earliest third.
    pub trend: Option<f64>,
}

impl Cost {
    /// Both are in seconds, the earliest first.
    pub(super) fn of(passes: &[f64], attempts: &[f64]) -> Self {
        let median_of = |seconds: &[f64]| median(seconds.iter().copied());
        let third = passes.len() / 3;
        let first = median_of(&passes[..third]);
        let last = median_of(&passes[passes.len() - third..]);
        let has_trend = passes.len() >= FEWEST_PASSES_FOR_A_TREND && first > 0.0;
        Self {
            seconds: rounded(median_of(if passes.is_empty() { attempts } else { passes })),
            total_seconds: rounded(attempts.iter().sum()),
            trend: has_trend.then(|| rounded(last / first)),
        }
    }

    /// Such as `2.1s each, 35m in all, now 1.8 times as long`.
    pub fn in_words(&self) -> String {
        let is_notable = |trend: &f64| {
            trend.max(1.0 / trend) >= NOTABLE_FACTOR
                && self.seconds * trend.max(1.0 / trend) >= NOTABLE_SECONDS
        };
        let trend = self.trend.filter(is_notable);
        format!(
            "{} each, {} in all{}",
            text::seconds(self.seconds),
            text::seconds(self.total_seconds),
            trend.map_or(String::new(), |trend| format!(
                ", now {trend:.1} times as long"
            )),
        )
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
