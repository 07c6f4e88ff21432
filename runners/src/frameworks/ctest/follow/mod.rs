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
mod watcher;

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use futures_util::future::try_join;
use shardwatch_watchdog::{Spec, Stop};

use self::plan::Plan;
pub(crate) use self::watcher::CTestWatcher;
use super::invocation::{self, AS_JSON, Surroundings};
use super::{listing, project};
use crate::api::{Following, Inquiry, Listing, Preparation, Suite, Treatment, WorkerSetting};
use crate::command_line::line::{self, Line, LineKind};
use crate::command_line::words::{self, Value};
use crate::support::watching::{KeptFiles, Steering, Watcher};

/// What ctest keeps of its latest run, beside its JUnit.
const RECORDS: [&str; 3] = ["LastTest.log", "LastTestsFailed.log", "CTestCostData.txt"];
const LOG_OPTIONS: [&str; 2] = ["-O", "--output-log"];
/// With these, the numbers in a file are the only tests: they are joined with those of a label that
/// no test has. The line's own filters must stay, since `-E` changes the numbers.
const ONLY_NUMBERS: [&str; 5] = ["-U", "ON", "-L", "^$.", "-I"];

/// `None` if the line is not ctest's.
pub(super) fn following(inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
    let mut whole = inquiry.suite.started_by(&line.command, &line.variables);
    let never = Stop::default();
    if let Some(ctest) = inquiry.wait_for(build_tool::ctest_behind(inquiry.host, &whole, &never))? {
        whole = ctest;
    }
    let Some(position) = invocation::position_of_ctest(&whole.command) else {
        return Ok(None);
    };
    let (wrapper, words) = whole.command.split_at(position);
    let (words, _) = invocation::split_for_tests(words);
    if invocation::does_more_than_test(words) || !line::passes_words_on(wrapper) {
        return Ok(Some(Following::Possible(LineKind::Script)));
    }
    invocation::refuse_idle(words)?;
    let surroundings = Surroundings::of(&whole, wrapper, words)?;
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

pub(crate) struct CTestSteering {
    /// Its command is ctest.
    suite: Suite,
    /// What make would give that ctest, beyond the line's own variables.
    exported: Vec<(String, String)>,
    /// The line as it was typed, if it has make or ninja start that ctest.
    build_tool: Option<Vec<String>>,
    /// The end of its command, from `--` on.
    for_tests: Vec<String>,
    plan: Rc<Plan>,
    junit: Option<Utf8PathBuf>,
    _kept: KeptFiles,
}

impl CTestSteering {
    pub(crate) async fn prepare(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation {
            host, suite, stop, ..
        } = preparation;
        let ctest = build_tool::ctest_behind(host, suite, stop).await?;
        let own_variables = suite.env.len();
        let build_tool = ctest.as_ref().map(|_| suite.command.clone());
        let suite = ctest.as_ref().unwrap_or(suite);
        let position =
            invocation::position_of_ctest(&suite.command).context("the line is not ctest")?;
        let (wrapper, words) = suite.command.split_at(position);
        let (words, for_tests) = invocation::split_for_tests(words);
        let for_tests = for_tests.to_vec();
        let mut own_words = words.to_vec();
        let Surroundings {
            words,
            build_folder,
            ..
        } = Surroundings::of(suite, wrapper, words)?;
        let junit = words::values(&words, &["--output-junit"], Value::Required).pop();
        let mut records = RECORDS
            .map(|name| log::folder(&build_folder).join(name))
            .to_vec();
        records.extend(junit.iter().map(|path| build_folder.join(path)));
        for log in words::values(&words, &LOG_OPTIONS, Value::Required) {
            records.extend([suite.working_folder().join(&log), build_folder.join(log)]);
        }
        let kept = KeptFiles::of(preparation, records)?;

        words::take_switch(&mut own_words, &invocation::PRINTING);
        words::take(&mut own_words, &LOG_OPTIONS, Value::Required);
        words::take(&mut own_words, &["--output-junit"], Value::Required);
        let question = suite.spec([wrapper, &own_words].concat());
        let [plain, json] = ["-N", AS_JSON].map(|option| question.clone().args([option]));
        let plain = listing::printed_by(host, suite, &plain, stop);
        let json = listing::printed_by(host, suite, &json, stop);
        // Two at once would write the same files of discovered tests, or wait for each other's lock.
        let (plain, json) = match wrapper.is_empty() && !project::may_discover_tests(&build_folder)
        {
            true => try_join(plain, json).await?,
            false => (plain.await?, json.await?),
        };
        // A wrapper may have changed the folder.
        let named_folder = plain
            .lines()
            .find_map(|line| line.strip_prefix("Test project "));
        let build_folder = named_folder.map_or(build_folder, |folder| folder.trim_end().into());
        let plan = Plan::new(&plain, &json, &build_folder, &words)?;
        // A filter may rightly leave no test, but a folder that has none is the wrong one.
        ensure!(
            !plan.is_empty() || build_folder.join(super::detect::TEST_FILE).is_file(),
            "ctest finds no test in {build_folder}"
        );
        Ok(Self {
            suite: suite.clone(),
            exported: suite.env[own_variables..].to_vec(),
            build_tool,
            for_tests,
            plan: plan.into(),
            junit: junit.map(|path| build_folder.join(path)),
            _kept: kept,
        })
    }
}

impl Steering for CTestSteering {
    fn plan(&self) -> Listing {
        self.plan.listing()
    }

    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec> {
        let is_run = |treatment: &Treatment| matches!(treatment, Treatment::Run);
        if treatments.iter().all(is_run) {
            let typed = self.build_tool.as_ref().unwrap_or(&self.suite.command);
            return Ok(setting.spec(typed, self.suite.working_folder()));
        }
        let numbers = self.plan.numbers(treatments).into_iter();
        let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
        let file = setting.scratch.join("ctest-numbers");
        // The first three are a range, which is to be empty.
        std::fs::write(&file, format!("0,0,0,{}\n", numbers.join(",")))
            .context("cannot write a temporary file")?;
        let mut words = self.suite.command.clone();
        words.truncate(words.len() - self.for_tests.len());
        // It would outrank the numbers.
        words::take_switch(&mut words, &["--rerun-failed"]);
        words.extend(ONLY_NUMBERS.map(String::from));
        words.push(file.into());
        words.extend_from_slice(&self.for_tests);
        let spec = setting.spec(words, self.suite.working_folder());
        Ok(spec.envs(&self.exported))
    }

    fn watcher(&self, setting: &WorkerSetting) -> Box<dyn Watcher> {
        let mut watcher = CTestWatcher::new(Some(self.plan.clone()), setting.capture());
        watcher.is_behind_a_build_tool = self.build_tool.is_some();
        Box::new(watcher)
    }

    fn junit(&self) -> Option<&Utf8Path> {
        self.junit.as_deref()
    }
}
