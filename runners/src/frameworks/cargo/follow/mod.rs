//! Follows the real nextest, which schedules and judges its own tests. `docs/design/following.md`
//! says how.

mod console;
mod plan;
mod project;
mod results;
mod watcher;

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use futures_util::future::join;
use shardwatch_watchdog::{End, Ran, Spec, Stop, run_once, run_when_there_is_room};

use self::plan::Plan;
pub(crate) use self::project::Project;
pub(crate) use self::watcher::NextestWatcher;
use super::invocation::{self, Invocation};
use super::{build, nextest};
use crate::api::{
    Following, Inquiry, Listing, Preparation, Prepared, Suite, Treatment, WorkerSetting,
};
use crate::command_line::line::{self, Line, LineKind};
use crate::command_line::words::{self, Value};
use crate::support::watching::{KeptFiles, Steering, Watcher};

/// The first release that tells each test's process its name.
const OLDEST: [u32; 3] = [0, 9, 116];
/// What nextest exits with for an option that it does not know, and if it cannot build or list.
const USAGE_ERROR: i32 = 2;
const BUILD_ERRORS: [i32; 2] = [101, 104];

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
    Ok(Some(match version(&answer) {
        Some(version) if version >= OLDEST.to_vec() => Following::Possible(LineKind::Nextest),
        _ => Following::Impossible("want of nextest 0.9.116 or later"),
    }))
}

fn version(answer: &Ran) -> Option<Vec<u32>> {
    let mut lines = answer.stdout.iter();
    let text = lines.find_map(|line| line.strip_prefix("cargo-nextest "))?;
    let numbers = text
        .split(['.', ' ', '-'])
        .map_while(|part| part.parse().ok());
    Some(numbers.collect())
}

pub(crate) struct NextestSteering {
    suite: Suite,
    project: Rc<Project>,
    plan: Plan,
    junit: Option<Utf8PathBuf>,
    _kept: KeptFiles,
}

pub(crate) enum Listed {
    Steering(Box<NextestSteering>),
    /// The line has an option that only `nextest run` knows, and we do not. It can still be watched.
    Unlistable,
    Failed(Prepared),
}

impl NextestSteering {
    /// Builds the tests, since nextest must do that to list them.
    pub(crate) async fn prepare(preparation: Preparation<'_>) -> Result<Listed> {
        let Preparation {
            host, suite, stop, ..
        } = preparation;
        let nextest = Invocation::of(suite)
            .nextest
            .context("the line is not nextest's")?;
        let mut question = nextest.listing.clone();
        // Otherwise nextest does not say whether an ignored test passes the line's filters.
        let others = [
            "--run-ignored",
            "--ignored",
            "--include-ignored",
            "--partition",
        ];
        let has_skipped_tests = words::values(&question, &others, Value::None).is_empty();
        if has_skipped_tests {
            add_options(&mut question, ["--run-ignored=all".into()]);
        }
        let profile = nextest.profile(suite).ok();
        let junit = profile
            .as_ref()
            .and_then(|profile| nextest.junit(suite, profile));
        let (listing, project) = join(
            run_when_there_is_room(host, &suite.spec(question), suite.build_timeout, stop),
            Project::of_line(host, suite, nextest.config_file.clone(), profile),
        )
        .await;
        let listing = listing?;
        if let End::Exited(termination) = &listing.end {
            match termination.code() {
                Some(USAGE_ERROR) => return Ok(Listed::Unlistable),
                Some(code @ 1..) if !BUILD_ERRORS.contains(&code) => {
                    bail!("nextest cannot list its tests: {}", listing.complaint())
                }
                _ => {}
            }
        }
        if !listing.succeeded() {
            return build::failure(&listing, true, suite).map(Listed::Failed);
        }
        let mut lines = listing.whole_stdout()?.iter();
        let json = lines
            .rfind(|line| line.starts_with('{'))
            .context("nextest printed no list")?;
        Ok(Listed::Steering(Box::new(Self {
            suite: suite.clone(),
            project: project.into(),
            plan: Plan::new(json, has_skipped_tests)?,
            _kept: KeptFiles::of(preparation, Vec::from_iter(junit.clone()))?,
            junit,
        })))
    }
}

/// Puts `options` before the words that are for the tests.
fn add_options(words: &mut Vec<String>, options: impl IntoIterator<Item = String>) {
    let start = invocation::subcommand(words).map_or(0, |subcommand| subcommand.end);
    let end = words
        .iter()
        .rposition(|word| word == "--")
        .filter(|end| *end >= start);
    let end = end.unwrap_or(words.len());
    words.splice(end..end, options);
}

impl Steering for NextestSteering {
    fn plan(&self) -> Listing {
        self.plan.listing(&self.project)
    }

    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec> {
        let mut words = invocation::without_alias(&self.suite);
        if let Some(filtersets) = self.plan.filtersets(treatments) {
            let start = invocation::position_of_cargo(&words).unwrap_or(0);
            let mut own_words = words.split_off(start);
            words::take(&mut own_words, &nextest::FILTERS, Value::Required);
            // An earlier round may have filled that folder.
            if !words::values(&own_words, &["--extract-to"], Value::Required).is_empty() {
                words::take_switch(&mut own_words, &["--extract-overwrite"]);
                add_options(&mut own_words, ["--extract-overwrite".into()]);
            }
            add_options(
                &mut own_words,
                filtersets.iter().map(|text| format!("--filterset={text}")),
            );
            words.extend(own_words);
        }
        let spec = setting.spec(words, self.suite.working_folder());
        Ok(self.project.reveal(spec, true))
    }

    fn watcher(&self, setting: &WorkerSetting) -> Box<dyn Watcher> {
        Box::new(NextestWatcher::new(
            self.project.clone(),
            true,
            setting.capture(),
        ))
    }

    fn junit(&self) -> Option<&Utf8Path> {
        self.junit.as_deref()
    }
}
