//! Follows the real ctest, which schedules and judges its own tests. `docs/design/following.md`
//! says how.

mod build_tool;
mod children;
mod console;
mod log;
mod plan;
mod results;
mod runs;
mod settings;
mod steering;
mod unlisted;
mod watcher;

use anyhow::Result;
use shardwatch_watchdog::Stop;

use self::unlisted::UnlistedCTest;
pub(crate) use self::unlisted::prepare;
pub(crate) use self::watcher::CTestWatcher;
use super::invocation::{self, Surroundings};
use super::project;
use crate::api::{Following, Inquiry, Suite};
use crate::command_line::line::{self, Line, LineKind};
use crate::command_line::words::{self, Value};
use crate::support::watching::{KeptFiles, Unlisted};

/// `None` if the line is not ctest's.
pub(super) fn following(inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
    let mut whole = inquiry.suite.started_by(&line.command, &line.variables);
    let never = Stop::default();
    if let Some(ctest) = inquiry.wait_for(build_tool::ctest_behind(inquiry.host, &whole, &never))? {
        whole = ctest;
    }
    following_of(&whole)
}

/// For a command that a script has started. `None` unless it is a ctest that can be steered.
pub(crate) fn unlisted(suite: &Suite, kept: &mut KeptFiles) -> Result<Option<Box<dyn Unlisted>>> {
    Ok(match following_of(suite)? {
        Some(Following::Possible(LineKind::CTest)) => {
            Some(Box::new(UnlistedCTest::new(suite, kept)?))
        }
        _ => None,
    })
}

fn following_of(whole: &Suite) -> Result<Option<Following>> {
    let Some(position) = invocation::position_of_ctest(&whole.command) else {
        return Ok(None);
    };
    let (wrapper, words) = whole.command.split_at(position);
    let (words, _) = invocation::split_for_tests(words);
    if invocation::does_more_than_test(words) || !line::passes_words_on(wrapper) {
        return Ok(Some(Following::Possible(LineKind::Script)));
    }
    invocation::refuse_idle(words)?;
    let surroundings = Surroundings::of(whole, wrapper, words)?;
    if project::has_commands_around_tests(&surroundings.build_folder) {
        return Ok(Some(Following::Possible(LineKind::Script)));
    }
    // With `--debug`, an older ctest puts a place in its own source before each line.
    let unreadable = words::values(
        &surroundings.words,
        &["-Q", "--quiet", "--debug"],
        Value::None,
    );
    Ok(Some(match !unreadable.is_empty() {
        true => Following::Impossible("a ctest that does not print its usual lines"),
        false => Following::Possible(LineKind::CTest),
    }))
}
