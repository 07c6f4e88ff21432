//! Follows the real nextest, which schedules and judges its own tests. `docs/design/following.md`
//! says how.

mod console;
mod plan;
mod project;
mod results;
mod steering;
mod unlisted;
mod watcher;

use anyhow::Result;
use shardwatch_watchdog::{Stop, run_once};

pub(crate) use self::project::Project;
pub(crate) use self::unlisted::{Listed, prepare, unlisted};
pub(crate) use self::watcher::NextestWatcher;
use super::invocation;
use crate::api::{Following, Inquiry};
use crate::command_line::line::{self, Line, LineKind};

/// `None` if the line is not `cargo nextest run`.
pub(super) fn following(inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
    let suite = inquiry.suite.started_by(&line.command, &line.variables);
    let command = invocation::without_alias(&suite);
    let Some(position) = invocation::position_of_cargo(&command) else {
        return Ok(None);
    };
    let (wrapper, words) = command.split_at(position);
    let subcommand = invocation::subcommand(words).filter(|range| range.len() == 2);
    let Some(subcommand) = subcommand.filter(|_| invocation::runs_test_targets(words)) else {
        return Ok(None);
    };
    if !line::passes_words_on(wrapper) {
        return Ok(Some(Following::Possible(LineKind::Script)));
    } else if cfg!(windows) {
        return Ok(Some(Following::Impossible("nextest on Windows")));
    }
    let question = suite
        .spec(&command[..=position + subcommand.start])
        .args(["--version"]);
    let never = Stop::default();
    let answer = inquiry.wait_for(run_once(
        inquiry.host,
        &question,
        inquiry.start_up_limit,
        &never,
    ))?;
    Ok(Some(
        if unlisted::is_new_enough(&answer.stdout.join("\n")) {
            Following::Possible(LineKind::Nextest)
        } else {
            Following::Impossible("want of nextest 0.9.116 or later")
        },
    ))
}
