//! How one result and its evidence are laid out.

use console::{StyledObject, style};
use shardwatch_reports::{Outcome, text};

pub(super) fn label(outcome: Outcome) -> StyledObject<String> {
    let label = style(format!("{:<5}", outcome.name().to_uppercase())).bold();
    match outcome {
        _ if outcome.is_red() => label.red(),
        Outcome::NotRun | Outcome::Flaky => label.yellow(),
        _ => label.green(),
    }
}

/// One line: the outcome, the test and why.
pub(super) fn headline(outcome: Outcome, id: &str, message: &str) -> String {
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
