//! Has a ctest list its tests, after which it can be steered.

use anyhow::{Context, Result, bail, ensure};
use camino::Utf8PathBuf;
use futures_util::future::try_join;
use shardwatch_watchdog::Spec;
use shardwatch_watchdog::stand_in::Question;

use super::plan::Plan;
use super::steering::CTestSteering;
use super::{build_tool, log};
use crate::api::{Preparation, Suite};
use crate::command_line::line::LineKind;
use crate::command_line::words::{self, Value};
use crate::frameworks::ctest::detect::TEST_FILE;
use crate::frameworks::ctest::invocation::{self, AS_JSON, Surroundings};
use crate::frameworks::ctest::{listing, project};
use crate::support::watching::{KeptFiles, Steering, Unlisted};

/// What ctest keeps of its latest run, beside its JUnit.
const RECORDS: [&str; 3] = ["LastTest.log", "LastTestsFailed.log", "CTestCostData.txt"];
const LOG_OPTIONS: [&str; 2] = ["-O", "--output-log"];

pub(super) struct UnlistedCTest {
    suite: Suite,
    /// With the preset's settings as options.
    words: Vec<String>,
    for_tests: Vec<String>,
    build_folder: Utf8PathBuf,
    junit: Option<String>,
    /// For the plain list, and for that in JSON.
    questions: [Spec; 2],
    has_wrapper: bool,
}

/// For a line that is ctest, or a make or ninja that only starts one.
pub(crate) async fn prepare(
    preparation: Preparation<'_>,
    kept: &mut KeptFiles,
) -> Result<Box<dyn Steering>> {
    let Preparation {
        host, suite, stop, ..
    } = preparation;
    let behind = build_tool::ctest_behind(host, suite, stop).await?;
    let ctest = UnlistedCTest::new(behind.as_ref().unwrap_or(suite), kept)?;
    let questions = ctest.questions.each_ref();
    let [plain, json] = questions.map(|question| listing::printed_by(host, suite, question, stop));
    // Two at once would write the same files of discovered tests, or wait for each other's lock.
    let (plain, json) = if ctest.has_wrapper || project::may_discover_tests(&ctest.build_folder) {
        (plain.await?, json.await?)
    } else {
        try_join(plain, json).await?
    };
    let mut steering = ctest.with_lists(&plain, &json)?;
    if let Some(behind) = behind {
        steering.exported = behind.env[suite.env.len()..].to_vec();
        steering.build_tool = Some(suite.command.clone());
    }
    Ok(Box::new(steering))
}

impl UnlistedCTest {
    pub(super) fn new(suite: &Suite, kept: &mut KeptFiles) -> Result<Self> {
        let position =
            invocation::position_of_ctest(&suite.command).context("the line is not ctest")?;
        let (wrapper, words) = suite.command.split_at(position);
        let (words, for_tests) = invocation::split_for_tests(words);
        let mut own_words = words.to_vec();
        let Surroundings {
            words,
            build_folder,
            ..
        } = Surroundings::of(suite, wrapper, words)?;
        let junit = words::values(&words, &["--output-junit"], Value::Required).pop();
        kept.keep(RECORDS.map(|name| log::folder(&build_folder).join(name)))?;
        kept.keep(junit.iter().map(|path| build_folder.join(path)))?;
        for log in words::values(&words, &LOG_OPTIONS, Value::Required) {
            kept.keep([suite.working_folder().join(&log), build_folder.join(log)])?;
        }

        words::take_switch(&mut own_words, &invocation::PRINTING);
        words::take(&mut own_words, &LOG_OPTIONS, Value::Required);
        words::take(&mut own_words, &["--output-junit"], Value::Required);
        let question = suite.spec([wrapper, &own_words].concat());
        Ok(Self {
            suite: suite.clone(),
            words,
            for_tests: for_tests.to_vec(),
            build_folder,
            junit,
            questions: ["-N", AS_JSON].map(|option| question.clone().args([option])),
            has_wrapper: !wrapper.is_empty(),
        })
    }

    fn with_lists(self, plain: &str, json: &str) -> Result<CTestSteering> {
        // A wrapper may have changed the folder.
        let mut lines = plain.lines();
        let named_folder = lines.find_map(|line| line.strip_prefix("Test project "));
        let build_folder = named_folder.map_or(self.build_folder, |name| name.trim_end().into());
        let plan = Plan::new(plain, json, &build_folder, &self.words)?;
        // A filter may rightly leave no test, but a folder that has none is the wrong one.
        ensure!(
            !plan.is_empty() || build_folder.join(TEST_FILE).is_file(),
            "ctest finds no test in {build_folder}"
        );
        Ok(CTestSteering {
            suite: self.suite,
            exported: Vec::new(),
            build_tool: None,
            for_tests: self.for_tests,
            plan: plan.into(),
            junit: self.junit.map(|path| build_folder.join(path)),
        })
    }
}

impl Unlisted for UnlistedCTest {
    fn kind(&self) -> LineKind {
        LineKind::CTest
    }

    fn questions(&self) -> Vec<Question> {
        self.questions.clone().map(Question::quiet).into()
    }

    fn with_answers(self: Box<Self>, answers: &[String]) -> Result<Box<dyn Steering>> {
        let [plain, json] = answers else {
            bail!("ctest was asked for two lists");
        };
        Ok(Box::new(self.with_lists(plain, json)?))
    }
}
