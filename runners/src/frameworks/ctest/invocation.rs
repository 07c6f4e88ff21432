//! Takes a ctest line apart: what chooses tests stays with ctest, and how they are run is ours.

use anyhow::{Context, Result, ensure};
use camino::Utf8PathBuf;
use shardwatch_watchdog::Spec;

use super::presets::{self, Preset};
use super::project;
use crate::api::Suite;
use crate::command_line::arguments::Options;
use crate::command_line::line;
use crate::command_line::words::program_name;
use crate::command_line::words::{self, Value};
use crate::paths::files;

pub(super) const OPTIONS: Options = Options {
    selecting: &[
        "-R",
        "-E",
        "-L",
        "-I",
        "-C",
        "--tests-regex",
        "--exclude-regex",
        "--label-regex",
        "--label-exclude",
        "--build-config",
    ],
    harmless: &[
        ("-j", true),
        ("--parallel", true),
        ("--output", true),
        ("--timeout", true),
    ],
    switches: &[],
    has_name_filters: false,
};

pub(super) const AS_JSON: &str = "--show-only=json-v1";
/// They only shape what ctest prints, and would spoil its listing.
pub(super) const PRINTING: [&str; 9] = [
    "-V",
    "--verbose",
    "-VV",
    "--extra-verbose",
    "--debug",
    "-Q",
    "--quiet",
    "--progress",
    "--output-on-failure",
];
const WITHOUT_EFFECT: [(&str, Value, &str); 7] = [
    ("-O", Value::Required, "the report folder has the logs"),
    (
        "--output-log",
        Value::Required,
        "the report folder has the logs",
    ),
    (
        "--schedule-random",
        Value::None,
        "the longest tests start first",
    ),
    (
        "--schedule-random-seed",
        Value::Required,
        "the longest tests start first",
    ),
    ("--stop-time", Value::Required, "use lane-timeout"),
    ("--test-load", Value::Required, "use -j"),
    ("-F", Value::None, "use --rerun"),
];

#[derive(Default)]
pub(super) struct Invocation {
    /// The words before ctest's name, which go before each test's command too.
    pub wrapper: Vec<String>,
    /// The command that prints the listing.
    listing: Vec<String>,
    pub build_folder: Utf8PathBuf,
    /// What ctest would add to each test's environment, and take out of it.
    pub env: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// 0 is as many as there are cores.
    pub jobs: Option<usize>,
    pub timeout: Option<f64>,
    pub retries: Option<usize>,
    pub stops_on_failure: bool,
    pub resource_file: Option<Utf8PathBuf>,
    pub junit: Option<Utf8PathBuf>,
    pub notes: Vec<String>,
}

pub(super) fn position_of_ctest(words: &[String]) -> Option<usize> {
    line::position_behind_wrappers(words, is_ctests_name)
}

pub(super) fn is_ctests_name(word: &str) -> bool {
    matches!(program_name(word), "ctest" | "ctest3")
}

/// ctest's own words, and the `--` with the words after it, which go to each test.
pub(super) fn split_for_tests(words: &[String]) -> (&[String], &[String]) {
    let end = words.iter().position(|word| word == "--");
    words.split_at(end.unwrap_or(words.len()))
}

/// Whether these words drive a dashboard, a script or a build.
pub(super) fn does_more_than_test(words: &[String]) -> bool {
    let modes = [
        "-D",
        "--dashboard",
        "-M",
        "--test-model",
        "-T",
        "--test-action",
        "-S",
        "--script",
        "-SP",
        "--script-new-process",
        "--build-and-test",
    ];
    !words::values(words, &modes, Value::None).is_empty()
}

/// What a ctest line has from its preset, and where it looks for tests.
pub(super) struct Surroundings {
    /// The line's own words, with the preset's settings as options before them.
    pub words: Vec<String>,
    pub build_folder: Utf8PathBuf,
    preset: Preset,
}

impl Surroundings {
    /// `words` begin with ctest's name, and `wrapper` comes before it.
    pub(super) fn of(suite: &Suite, wrapper: &[String], words: &[String]) -> Result<Self> {
        let last = |name: &str| words::values(words, &[name], Value::Required).pop();
        let folder = suite.working_folder();
        let preset = match last("--preset") {
            Some(name) => {
                presets::read(folder, last("--presets-file"), &name, &suite.spec(wrapper))
                    .with_context(|| format!("cannot read the test preset `{name}`"))?
            }
            None => Preset::default(),
        };
        let build_folder = last("--test-dir")
            .map(Utf8PathBuf::from)
            .or(preset.build_folder.clone());
        Ok(Self {
            // The line's own options come later, and so outrank the preset's.
            words: [&words[..1], &preset.options, &words[1..]].concat(),
            build_folder: files::clean(&folder.join(build_folder.unwrap_or_default())),
            preset,
        })
    }
}

impl Invocation {
    /// `arguments` follow the suite's command.
    pub(super) fn of(suite: &Suite, arguments: &[String]) -> Result<Self> {
        let position = position_of_ctest(&suite.command).context("the command is not ctest")?;
        let (wrapper, own_words) = suite.command.split_at(position);
        let (options, for_tests) = split_for_tests(own_words);
        let words = [options, arguments].concat();
        refuse_unusable(&words)?;
        let mut bare_wrapper = suite.command.clone();
        let variables = line::take_variables(&mut bare_wrapper);
        bare_wrapper.truncate(bare_wrapper.len() - own_words.len());
        ensure!(
            line::suits_each_test(&bare_wrapper),
            "`{}` cannot stand before each test in place of before ctest; put it in front of shardwatch",
            bare_wrapper.join(" ")
        );
        let folder = suite.working_folder();
        // Each test runs in a folder of its own.
        if let Some(program) = bare_wrapper.first_mut().filter(|word| word.contains('/')) {
            *program = folder.join(&*program).into_string();
        }
        let Surroundings {
            mut words,
            build_folder,
            preset,
        } = Surroundings::of(suite, wrapper, &words)?;
        let mut invocation = Self {
            wrapper: bare_wrapper,
            build_folder,
            env: vec![("CTEST_INTERACTIVE_DEBUG_MODE".into(), "1".into())],
            ..Self::default()
        };
        invocation.env.extend(variables);
        invocation.timeout = project::timeout(&invocation.build_folder);
        let configuration = words::values(&words, &["-C", "--build-config"], Value::Required).pop();
        let configuration = configuration.or(preset.configuration);
        invocation
            .env
            .extend(configuration.map(|name| ("CMAKE_CONFIG_TYPE".into(), name)));
        for (name, value) in preset.env {
            match value {
                Some(value) => invocation.env.push((name, value)),
                None => invocation.unset.push(name),
            }
        }
        invocation.take_options(&mut words, suite)?;
        words.insert(1, AS_JSON.into());
        invocation.listing = [wrapper, &words, for_tests].concat();
        Ok(invocation)
    }

    fn take_options(&mut self, words: &mut Vec<String>, suite: &Suite) -> Result<()> {
        let inherited_jobs = suite
            .spec(&self.wrapper)
            .envs(&self.env)
            .lookup("CTEST_PARALLEL_LEVEL");
        if let Some(jobs) = words::take(words, &["-j", "--parallel"], Value::Number)
            .pop()
            .or(inherited_jobs)
        {
            self.jobs = Some(jobs.parse().unwrap_or(0));
        }
        if let Some(seconds) = words::take_last(words, &["--timeout"]) {
            self.timeout = Some(seconds.parse().with_context(|| {
                format!("ctest's --timeout is `{seconds}`, which is no number")
            })?);
        }
        let repeat = words::take_last(words, &["--repeat"]);
        let until_failure = words::take_last(words, &["--repeat-until-fail"]).is_some()
            || repeat
                .as_ref()
                .is_some_and(|mode| mode.starts_with("until-fail"));
        ensure!(
            !until_failure,
            "in place of ctest's --repeat until-fail:N, use `shardwatch run --repeat N`"
        );
        if let Some(repeat) = repeat {
            match repeat
                .strip_prefix("until-pass:")
                .and_then(|count| count.parse::<usize>().ok())
            {
                Some(count) => self.retries = Some(count.saturating_sub(1)),
                None => {
                    return Err(suite.cannot_honour(format!(
                        "ctest's --repeat {repeat} has no effect; use `retries` in its place"
                    )));
                }
            }
        }
        self.stops_on_failure = words::take_switch(words, &["--stop-on-failure"]);
        self.resource_file = words::take_last(words, &["--resource-spec-file"])
            .map(|path| self.build_folder.join(path));
        self.junit =
            words::take_last(words, &["--output-junit"]).map(|path| self.build_folder.join(path));
        words::take_switch(words, &PRINTING);
        for (name, kind, advice) in WITHOUT_EFFECT {
            if !words::take(words, &[name], kind).is_empty() {
                self.notes
                    .push(format!("ctest's {name} has no effect; {advice}"));
            }
        }
        Ok(())
    }

    pub(super) fn listing_spec(&self, suite: &Suite) -> Spec {
        suite.spec(&self.listing)
    }

    /// The command that prints the listing, with another `option` in the place of the one for that.
    pub(super) fn question_spec(&self, suite: &Suite, option: &str) -> Spec {
        let replace = |word: &String| {
            if word == AS_JSON {
                option.into()
            } else {
                word.clone()
            }
        };
        suite.spec(self.listing.iter().map(replace))
    }
}

pub(super) fn refuse_idle(words: &[String]) -> Result<()> {
    let idle = ["-N", "--show-only", "--print-labels", "--list-presets"];
    ensure!(
        words::values(words, &idle, Value::None).is_empty(),
        "that ctest line runs no test"
    );
    Ok(())
}

fn refuse_unusable(words: &[String]) -> Result<()> {
    let has = |names: &[&str]| !words::values(words, names, Value::None).is_empty();
    ensure!(
        !has(&["--rerun-failed"]),
        "ctest does not see these results, so --rerun-failed cannot work; use shardwatch's --rerun"
    );
    refuse_idle(words)?;
    ensure!(
        !does_more_than_test(words),
        "a ctest lane cannot drive a dashboard, a script or a build"
    );
    Ok(())
}
