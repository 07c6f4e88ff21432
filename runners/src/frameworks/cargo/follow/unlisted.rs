//! Has a nextest build and list its tests, after which it can be steered.

use anyhow::{Context, Result, bail, ensure};
use camino::Utf8PathBuf;
use futures_util::future::join;
use shardwatch_watchdog::stand_in::Question;
use shardwatch_watchdog::{End, run_when_there_is_room};

use super::plan::Plan;
use super::project::Project;
use super::steering::{NextestSteering, add_options};
use crate::api::{Preparation, Prepared, Suite};
use crate::command_line::line::LineKind;
use crate::command_line::words::{self, Value};
use crate::frameworks::cargo::building::build;
use crate::frameworks::cargo::reading::invocation::{self, Invocation};
use crate::frameworks::cargo::reading::profile::Profile;
use crate::support::watching::{KeptFiles, Steering, Unlisted};

/// The first release that tells each test's process its name.
const OLDEST: [u32; 3] = [0, 9, 116];
/// What nextest exits with for an option that it does not know, and if it cannot build or list.
const USAGE_ERROR: i32 = 2;
const BUILD_ERRORS: [i32; 2] = [101, 104];
/// With none of these, nextest does not say whether an ignored test passes the line's filters.
const ABOUT_IGNORED: [&str; 4] = [
    "--run-ignored",
    "--ignored",
    "--include-ignored",
    "--partition",
];

/// What is known of a line before nextest has listed its tests.
struct Reading {
    suite: Suite,
    question: Vec<String>,
    /// The question asks for ignored tests that the line will not run.
    has_skipped_tests: bool,
    config_file: Option<String>,
    junit: Option<Utf8PathBuf>,
}

/// One that a script has started.
struct UnlistedNextest {
    reading: Reading,
    project: Project,
}

pub(crate) enum Listed {
    Steering(Box<dyn Steering>),
    /// The line has an option that only `nextest run` knows, and we do not. It can still be watched.
    Unlistable,
    Failed(Prepared),
}

/// For a line that is `cargo nextest run`.
pub(crate) async fn prepare(preparation: Preparation<'_>, kept: &mut KeptFiles) -> Result<Listed> {
    let Preparation {
        host, suite, stop, ..
    } = preparation;
    let (reading, profile) = Reading::of(suite, kept)?;
    let question = suite.spec(&reading.question);
    let (listing, project) = join(
        run_when_there_is_room(host, &question, suite.build_timeout, stop),
        Project::of_line(host, suite, reading.config_file.clone(), profile),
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
    let list = listing.whole_stdout()?.join("\n");
    reading.with_list(&list, project).map(Listed::Steering)
}

/// For a command that a script has started in this `project`. `None` unless it is `nextest run`.
pub(crate) fn unlisted(
    suite: &Suite,
    project: &Project,
    kept: &mut KeptFiles,
) -> Result<Option<Box<dyn Unlisted>>> {
    let is_nextest = invocation::position_of_cargo(&suite.command).is_some();
    if !is_nextest || !invocation::runs_test_targets(&suite.command) {
        return Ok(None);
    }
    let (reading, profile) = Reading::of(suite, kept)?;
    let project = project.within_script(suite, reading.config_file.clone(), profile);
    Ok(Some(Box::new(UnlistedNextest { reading, project })))
}

/// `answer` is what nextest prints for `--version`.
pub(super) fn is_new_enough(answer: &str) -> bool {
    let mut lines = answer.lines();
    let version = lines.find_map(|line| line.strip_prefix("cargo-nextest "));
    let parts = version.unwrap_or_default().split(['.', ' ', '-']);
    let numbers = parts.map_while(|part| part.parse::<u32>().ok());
    numbers.ge(OLDEST)
}

impl Reading {
    /// Also returns the line's profile, if that can be read.
    fn of(suite: &Suite, kept: &mut KeptFiles) -> Result<(Self, Option<Profile>)> {
        let nextest = Invocation::of(suite).nextest;
        let nextest = nextest.context("the line is not nextest's")?;
        let mut question = nextest.listing.clone();
        let has_skipped_tests = words::values(&question, &ABOUT_IGNORED, Value::None).is_empty();
        if has_skipped_tests {
            add_options(&mut question, ["--run-ignored=all".into()]);
        }
        let profile = nextest.profile(suite).ok();
        let junit = profile.as_ref().and_then(|own| nextest.junit(suite, own));
        kept.keep(junit.clone())?;
        let reading = Self {
            suite: suite.clone(),
            question,
            has_skipped_tests,
            config_file: nextest.config_file,
            junit,
        };
        Ok((reading, profile))
    }

    fn with_list(self, list: &str, project: Project) -> Result<Box<dyn Steering>> {
        let json = list.lines().rfind(|line| line.starts_with('{'));
        let json = json.context("nextest printed no list")?;
        Ok(Box::new(NextestSteering {
            suite: self.suite,
            project: project.into(),
            plan: Plan::new(json, self.has_skipped_tests)?,
            junit: self.junit,
        }))
    }
}

impl Unlisted for UnlistedNextest {
    fn kind(&self) -> LineKind {
        LineKind::Nextest
    }

    /// The listing is shown, since it is also the build. So it is first tried with `--help`, which
    /// fails for an option that only `nextest run` knows.
    fn questions(&self) -> Vec<Question> {
        let Reading {
            suite, question, ..
        } = &self.reading;
        let version = suite.spec(&suite.command[..1]);
        let mut help = question.clone();
        add_options(&mut help, ["--help".into()]);
        vec![
            Question::quiet(version.args(["nextest", "--version"])),
            Question::quiet(suite.spec(help)),
            Question {
                spec: suite.spec(question),
                is_shown: true,
            },
        ]
    }

    fn with_answers(self: Box<Self>, answers: &[String]) -> Result<Box<dyn Steering>> {
        let [version, _, list] = answers else {
            bail!("nextest was asked three questions");
        };
        ensure!(is_new_enough(version), "nextest is too old");
        self.reading.with_list(list, self.project)
    }
}
