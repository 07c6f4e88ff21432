//! What a user's own line asks of GoogleTest. A lane has keys and options of ours for these things,
//! but a line is to do what it does without us.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::Spec;

use super::names::is_disabled;
use super::options::{self, SHARD_COUNT, SHARD_INDEX, SHARD_STATUS_FILE};
use crate::api::Suite;

#[derive(Default)]
pub(super) struct Typed {
    /// How many times each process runs its tests, if more than once.
    repeat: Option<String>,
    pub shard: Option<Shard>,
    pub stops_at_failure: bool,
    pub report: Option<OwnReport>,
}

/// The report that a line asks for.
#[derive(Clone)]
pub(super) struct OwnReport {
    pub is_xml: bool,
    pub path: Utf8PathBuf,
}

#[derive(Clone, Copy)]
pub(super) struct Shard {
    index: usize,
    count: usize,
    runs_disabled_tests: bool,
}

impl Typed {
    /// `command` is the line, with its variables.
    pub(super) fn of(suite: &Suite, command: &Spec) -> Result<Self> {
        let repeat = options::setting(command, "repeat");
        if let Some(count) = &repeat {
            ensure!(count != "0", "with --gtest_repeat=0 no test runs");
        }
        let junit = suite.line.as_ref().and_then(|line| line.junit.clone());
        let report = match junit {
            Some(path) => Some(OwnReport { is_xml: true, path }),
            None => OwnReport::of(command, suite.include.first().map_or("", String::as_str)),
        };
        Ok(Self {
            repeat,
            shard: Shard::of(command)?,
            stops_at_failure: options::is_on(command, "fail_fast"),
            report,
        })
    }

    /// Undoes, for a process that runs tests, what is forced on each process.
    pub(super) fn restore(&self, mut spec: Spec, is_whole_unit: bool) -> Spec {
        if is_whole_unit && self.shard.is_some() {
            let kept = [SHARD_COUNT, SHARD_INDEX, SHARD_STATUS_FILE];
            spec.unset.retain(|name| !kept.contains(&name.as_str()));
        }
        spec.args(
            self.repeat
                .iter()
                .map(|count| format!("--gtest_repeat={count}")),
        )
    }
}

impl OwnReport {
    /// Where GoogleTest would write, were `executable` started now by `command`.
    pub(super) fn of(command: &Spec, executable: &str) -> Option<Self> {
        let of_bazel = || Some(format!("xml:{}", command.lookup("XML_OUTPUT_FILE")?));
        let setting = options::setting(command, "output").or_else(of_bazel)?;
        let default_name = format!("test_detail.{setting}");
        let (format, name) = setting.split_once(':').unwrap_or((&setting, &default_name));
        let mut path = command.folder.join(name);
        if name.ends_with(std::path::is_separator) {
            let stem = Utf8Path::new(executable).file_name()?;
            let ends = std::iter::once(String::new()).chain((1..).map(|count| format!("_{count}")));
            let mut paths = ends.map(|end| path.join(format!("{stem}{end}.{format}")));
            path = paths.find(|path| !path.exists())?;
        }
        let is_xml = format == "xml";
        (is_xml || format == "json").then_some(Self { is_xml, path })
    }

    pub(super) fn flag(&self) -> String {
        let format = if self.is_xml { "xml" } else { "json" };
        format!("--gtest_output={format}:{}", self.path)
    }
}

impl Shard {
    fn of(command: &Spec) -> Result<Option<Self>> {
        let given = [SHARD_INDEX, SHARD_COUNT].map(|name| command.lookup(name));
        if given == [None, None] {
            return Ok(None);
        }
        let [index, count] = given.map(|text| text?.parse().ok());
        let shard = index.zip(count).filter(|(index, count)| index < count);
        ensure!(
            shard.is_some(),
            "{SHARD_INDEX} and {SHARD_COUNT} must both be numbers, and the first must be the smaller"
        );
        Ok(shard.map(|(index, count)| Self {
            index,
            count,
            runs_disabled_tests: options::is_on(command, "also_run_disabled_tests"),
        }))
    }

    /// GoogleTest deals its tests out in turn, but lists them all. A disabled test takes no turn.
    pub(super) fn keep_own(self, tests: &mut Vec<String>) {
        let mut dealt = 0;
        tests.retain(|name| {
            let is_own = dealt % self.count == self.index;
            dealt += usize::from(self.runs_disabled_tests || !is_disabled(name));
            is_own
        });
    }
}
