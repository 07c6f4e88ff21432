//! Draws the page's plots as SVG. Each stretches to its box, so words about it stand outside.

use std::fmt::Write;

use crate::history::streaks::Fate;
use crate::history::test::Point;

/// A bar for each of `values`, with the largest at the full height.
pub(super) fn bars(class: &str, label: &str, values: &[f64]) -> String {
    let most = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let shapes = values.iter().map(|value| (class, value / most));
    plot(label, Vec::from_iter(shapes))
}

/// A failure stands at the full height and a pass is low, so that colour is not needed.
pub(super) fn fates(points: &[Point]) -> String {
    let shapes = points.iter().map(|point| match point.fate {
        Fate::Passed => ("good", 0.25),
        Fate::Mixed => ("doubt", 0.6),
        Fate::Failed => ("bad", 1.0),
    });
    plot("Its outcome in each run", Vec::from_iter(shapes))
}

/// Each of `bars` is a class and a height from 0 to 1. `label` is never a user's text.
fn plot(label: &str, bars: Vec<(&str, f64)>) -> String {
    let mut svg = format!(
        r#"<svg role="img" aria-label="{label}" viewBox="0 0 {} 1" preserveAspectRatio="none">"#,
        bars.len()
    );
    for (position, (class, height)) in bars.into_iter().enumerate() {
        let top = 1.0 - height;
        let _ = write!(
            svg,
            r#"<rect class="{class}" x="{position}" y="{top:.3}" width=".85" height="{height:.3}"/>"#
        );
    }
    svg + "</svg>"
}
