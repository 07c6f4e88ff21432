//! What a person, or a CI host's log, sees.

mod console;
mod github;
mod live;
mod progress;
pub(crate) mod summary;

use std::path::Path;

use ::console::{StyledObject, style};
pub(crate) use console::Console;
pub(crate) use live::Live;
use shardwatch_reports::{Outcome, text};
use shardwatch_shards::{Lane, shell};

use crate::commands::Context;

/// What is needed to tell the user what to type next.
pub(crate) struct Hints<'a> {
    pub context: &'a Context<'a>,
    /// Only where the lane has just been run.
    pub lane: Option<&'a Lane>,
    pub out: &'a Path,
    pub arguments: &'a [String],
}

impl Hints<'_> {
    fn again(&self, unit: &str, name: Option<&str>) -> Option<String> {
        let context = self.context;
        let lane = self.lane?;
        Some(shell::ci_line(
            &context.program,
            lane,
            [shell::test_argument(lane, &context.folder, unit, name)],
            self.arguments,
        ))
    }

    fn bisect(&self, lane: &str) -> String {
        shell::line([
            &self.context.program,
            "bisect",
            "--lane",
            lane,
            "--from",
            &self.context.shown(self.out),
        ])
    }
}

fn label(outcome: Outcome) -> StyledObject<String> {
    let label = style(format!("{:<5}", outcome.name().to_uppercase())).bold();
    match outcome {
        _ if outcome.is_red() => label.red(),
        Outcome::NotRun | Outcome::Flaky => label.yellow(),
        _ => label.green(),
    }
}

/// One line: the outcome, the test and why.
fn headline(outcome: Outcome, id: &str, message: &str) -> String {
    let id = text::shorten(id, 300);
    let message = text::shorten(message, 300);
    format!(
        "{} {}   {}\n",
        label(outcome),
        style(text::one_line(&id)).bold(),
        text::one_line(&message)
    )
}

/// Users' text, made printable and set in from the margin.
pub(crate) fn indented(text: &str, by: usize) -> String {
    text::plain(text)
        .lines()
        .map(|line| format!("{:by$}{line}\n", ""))
        .collect()
}
