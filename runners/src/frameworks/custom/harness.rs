//! A harness's keys once they have been checked, and the commands that they make.

use std::collections::BTreeMap;

use camino::Utf8Path;
use regex::Regex;
use shardwatch_reports::Outcome;

use super::presets::{self, Invocation};
use crate::api::{Pattern, Preset, Suite};

const ONE_TEST: &str = "{test}";
const TESTS: &str = "{tests}";
const TESTS_WITH_COMMAS: &str = "{tests,}";
const TESTS_FILE: &str = "{tests-file}";
const COMMAND: &str = "{command}";
const FOLDER: &str = "{folder}";

pub(super) struct Harness {
    pub preset: Option<Preset>,
    pub invocation: Invocation,
    list: Vec<String>,
    /// The whole command, with its placeholders.
    run: Vec<String>,
    pub listed: Option<Regex>,
    pub rename: Option<(Regex, String)>,
    /// It has tests that its list lacks, and that run only when none is asked for.
    pub list_is_partial: bool,
    pub start: Option<Regex>,
    pub end: Regex,
    pub stdout_only: bool,
    pub results: BTreeMap<String, Outcome>,
    pub must_run: Vec<Regex>,
}

/// How a command is given its tests.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Giving {
    OneTest,
    Words,
    File,
}

pub(super) enum Mistake {
    InKeys(&'static str),
    /// The command asks for this.
    InCommand(String),
}

impl Harness {
    /// A line has no keys but its preset's.
    pub(super) fn of(suite: &Suite) -> Result<Self, Mistake> {
        let mut keys = match &suite.line {
            Some(_) => Default::default(),
            None => suite.custom.as_deref().cloned().unwrap_or_default(),
        };
        if suite.line.is_some() {
            keys.preset = presets::in_line(&suite.command).map(|(preset, _)| preset);
        }
        let has_own_must_run = keys.must_run.is_some();
        if let Some(preset) = keys.preset {
            keys = keys.over(presets::keys_of(preset));
        }
        let command = [&suite.command[..], &suite.arguments].concat();
        let is_complete = suite.line.is_none() && giving_in(&command).is_some();
        let plain = without_tests(&command);
        let mut invocation = match keys.preset {
            Some(preset) => presets::take_apart(preset, &plain)
                .map_err(|declined| Mistake::InCommand(declined.asked))?,
            None => Invocation::as_it_is(plain),
        };
        let mut must_run = std::mem::take(&mut invocation.must_run);
        if must_run.is_empty() || has_own_must_run {
            must_run = keys.must_run.unwrap_or_default();
        }
        let run = match keys.arguments {
            Some(arguments) if keys.preset.is_some() || !is_complete => {
                [invocation.running.clone(), arguments].concat()
            }
            _ => command,
        };
        let has = |pattern: &Option<Pattern>, group| {
            pattern.as_ref().map(|pattern| pattern.has_group(group))
        };
        let knows_its_test = keys.start.is_some() || giving_in(&run) == Some(Giving::OneTest);
        let is_within_a_word = |word: &String| word.contains(TESTS) && word != TESTS;
        let mistakes = [
            (
                suite.command.is_empty(),
                "`command` is required, as in [\"./harness\", \"{tests}\"]",
            ),
            (
                giving_in(&run).is_none(),
                "`command` must contain {test}, {tests}, {tests,} or {tests-file}, spelt so",
            ),
            (
                run.iter().any(is_within_a_word),
                "{tests} must be a word of its own; {tests,} joins them with commas",
            ),
            (
                keys.list.as_ref().is_none_or(Vec::is_empty),
                "[custom] needs `list`, a command that prints the tests, or a `preset`",
            ),
            (
                has(&keys.listed, "name") == Some(false),
                "`listed` needs a group (?<name>…)",
            ),
            (
                has(&keys.start, "name") == Some(false),
                "`start` needs a group (?<name>…)",
            ),
            (
                has(&keys.end, "result") == Some(false),
                "`end` needs a group (?<result>…)",
            ),
            (
                has(&keys.end, "name") == Some(false) && !knows_its_test,
                "`end` needs a group (?<name>…), unless there is a `start`",
            ),
            (
                keys.results.is_empty(),
                "[custom] needs `results`, as in { ok = \"pass\", FAILED = \"fail\" }",
            ),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|(is_made, _)| *is_made) {
            return Err(Mistake::InKeys(mistake));
        }
        let lacks_end = Mistake::InKeys("[custom] needs `end`, a pattern for a result's line");
        let regex = |pattern: Pattern| pattern.0;
        Ok(Self {
            preset: keys.preset,
            invocation,
            list: keys.list.unwrap_or_default(),
            run,
            listed: keys.listed.map(regex),
            rename: keys.rename.map(|(pattern, with)| (pattern.0, with)),
            list_is_partial: keys.list_is_partial.unwrap_or(false),
            start: keys.start.map(regex),
            end: keys.end.map(regex).ok_or(lacks_end)?,
            stdout_only: keys.stdout_only.unwrap_or(false),
            results: keys.results,
            must_run: must_run.into_iter().map(regex).collect(),
        })
    }

    /// The name of the one unit that has all its tests.
    pub(super) fn unit(&self) -> &'static str {
        self.preset.map_or("tests", presets::name_of)
    }

    pub(super) fn giving(&self) -> Giving {
        giving_in(&self.run).unwrap_or(Giving::Words)
    }

    pub(super) fn list_command(&self, folder: &Utf8Path) -> Vec<String> {
        let expand = |word: &String| match word.as_str() {
            COMMAND => self.invocation.listing.clone(),
            _ => vec![word.replace(FOLDER, folder.as_str())],
        };
        self.list.iter().flat_map(expand).collect()
    }

    /// `file` holds the `tests`, one to a line. A test's own text is never searched for placeholders.
    pub(super) fn run_command(
        &self,
        tests: &[&str],
        file: &Utf8Path,
        folder: &Utf8Path,
    ) -> Vec<String> {
        let expand = |word: &String| {
            let word = word.replace(FOLDER, folder.as_str());
            let word = word.replace(TESTS_FILE, file.as_str());
            match word.as_str() {
                TESTS => tests.iter().map(ToString::to_string).collect(),
                _ if word.contains(ONE_TEST) => vec![word.replace(ONE_TEST, tests[0])],
                _ => vec![word.replace(TESTS_WITH_COMMAS, &tests.join(","))],
            }
        };
        self.run.iter().flat_map(expand).collect()
    }
}

fn giving_in(words: &[String]) -> Option<Giving> {
    let has = |placeholder| words.iter().any(|word| word.contains(placeholder));
    match () {
        () if has(ONE_TEST) => Some(Giving::OneTest),
        () if has(TESTS) || has(TESTS_WITH_COMMAS) => Some(Giving::Words),
        () => has(TESTS_FILE).then_some(Giving::File),
    }
}

/// Without the words that give tests, and the options of which those are the values.
fn without_tests(command: &[String]) -> Vec<String> {
    let mut plain: Vec<String> = Vec::new();
    for word in command {
        if giving_in(std::slice::from_ref(word)).is_none() {
            plain.push(word.clone());
        } else if word != TESTS && !word.starts_with('-') {
            plain.pop_if(|option| option.starts_with('-'));
        }
    }
    plain
}
