//! Says whether a pytest line can be run as it was typed.

use anyhow::Result;
use shardwatch_watchdog::{Stop, run_once};

use super::line::position_of_pytest;
use super::plugin;
use crate::api::{Following, Inquiry};
use crate::command_line::launchers;
use crate::command_line::line::{self, Line, LineKind};

/// `arrival.py` answers it before pytest has loaded, so it costs only the start of a Python.
const XDIST_QUESTION: &str = "has xdist?";

pub(crate) fn of(inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
    let Some(position) = position_of_pytest(&line.command) else {
        return Ok(None);
    };
    let (start, arguments) = line.command.split_at(position + 1);
    if start.iter().any(|word| launchers::is_launcher(word)) {
        return Ok(Some(Following::Impossible("its launcher's ranks")));
    }
    if !line::only_starts(&start[..position]) {
        return Ok(Some(Following::Possible(LineKind::Script)));
    }
    let has_workers = asks_for_workers(arguments);
    if has_workers && lacks_xdist(inquiry, line, start)? {
        return Ok(Some(Following::Impossible("-n without xdist")));
    }
    Ok(Some(Following::Possible(LineKind::Harness { has_workers })))
}

fn asks_for_workers(arguments: &[String]) -> bool {
    let is_the_option =
        |word: &String| word.starts_with("-n") || word.starts_with("--numprocesses");
    arguments.iter().any(is_the_option)
}

/// `start` is the line up to pytest's name. With no answer, the line is left to speak for itself.
fn lacks_xdist(inquiry: &Inquiry<'_>, line: &Line, start: &[String]) -> Result<bool> {
    let spec = inquiry
        .suite
        .spec(start)
        .args(["--version"])
        .envs(&line.variables);
    let spec = plugin::add_observer_to(spec, inquiry.host.scratch()?, XDIST_QUESTION)?;
    let never = Stop::default();
    let ran = inquiry.wait_for(run_once(
        inquiry.host,
        &spec,
        inquiry.start_up_limit,
        &never,
    ))?;
    Ok(ran.stdout.contains(&format!("{XDIST_QUESTION} False")))
}
