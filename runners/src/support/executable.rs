//! What the frameworks have in common whose units are test executables.

use std::fs::File;

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::text;
use shardwatch_watchdog::Spec;

use super::batch::Launch;
use super::single_process::{self, ExitJudge, Program};
use super::xml::XmlUse;
use crate::api::{Detected, Event, Inquiry, Reading, Suite, WorkerSetting};
use crate::command_line::launchers::is_launcher;
use crate::command_line::line::{Line, PLAIN_WRAPPERS};
use crate::command_line::words::program_name;
use crate::model::{Absence, UnitId};
use crate::paths::files;

const FILE: &str = "{file}";
/// These too run the executable which they are given. Any other program might do something else
/// with it.
const OTHER_WRAPPERS: [&str; 5] = [
    "cuda-memcheck",
    "env",
    "qemu-aarch64",
    "qemu-x86_64",
    "timeout",
];

const CHECKERS: [&str; 3] = ["compute-sanitizer", "cuda-memcheck", "valgrind"];

/// How a suite starts its executables.
pub(crate) struct Executables {
    suite: Suite,
    /// The words up to the executable, perhaps behind a wrapper such as `compute-sanitizer`.
    start: Vec<String>,
    /// The words after it, which are for the framework.
    pub arguments: Vec<String>,
}

impl Executables {
    /// `arguments` follow the suite's command.
    pub(crate) fn of(suite: &Suite, arguments: &[String]) -> Self {
        let mut start = suite.command.clone();
        let position = start.iter().rposition(|word| word.contains(FILE));
        let own_arguments = match position {
            Some(position) => start.split_off(position + 1),
            None => {
                start.push(FILE.into());
                Vec::new()
            }
        };
        Self {
            suite: suite.clone(),
            start,
            arguments: [&own_arguments, arguments].concat(),
        }
    }

    pub(crate) fn of_reading(suite: &Suite, reading: &Reading) -> Self {
        let command = reading.detected.command.clone().unwrap_or_default();
        Self::of(&suite.started_by(&command, &[]), &[])
    }

    pub(crate) fn absence(&self, unit: &UnitId) -> Option<Absence> {
        Absence::of_file(&self.suite.root, unit)
    }

    /// For a line that wants the XML that we read in this `file`.
    pub(crate) fn xml_file(&self, file: &str) -> Result<XmlUse> {
        let created = File::create(self.suite.working_folder().join(file));
        created
            .map(XmlUse::File)
            .with_context(|| format!("cannot write {file}"))
    }

    /// The words before the executable.
    pub(crate) fn wrapper(&self) -> &[String] {
        &self.start[..self.start.len() - 1]
    }

    /// The executable with no arguments.
    pub(crate) fn spec(&self, unit: &UnitId, setting: &WorkerSetting) -> Spec {
        self.spec_of(&self.start, unit, setting)
    }

    /// As `spec`, with a `script` that each rank runs. It comes before any checker, which would
    /// otherwise check the script.
    pub(crate) fn spec_through(
        &self,
        script: &str,
        unit: &UnitId,
        setting: &WorkerSetting,
    ) -> Spec {
        let mut words = self.start.clone();
        let last = words.len() - 1;
        let launcher = words.iter().position(|word| is_launcher(word)).unwrap_or(0);
        let checker = (launcher + 1..last)
            .find(|position| CHECKERS.contains(&program_name(&words[*position])));
        if checker.is_some() || !words[last].contains(' ') {
            words.splice(
                checker.unwrap_or(last)..checker.unwrap_or(last),
                ["sh".into(), script.into()],
            );
        } else {
            words[last] = words[last].replace(
                FILE,
                &format!("{} {FILE}", text::posix_words(["sh", script])),
            );
        }
        self.spec_of(&words, unit, setting)
    }

    fn spec_of(&self, words: &[String], unit: &UnitId, setting: &WorkerSetting) -> Spec {
        let folder = self.suite.working_folder();
        let path = format!(
            "./{}",
            files::relative(
                folder,
                files::on_disk(&self.suite.root, unit.path().as_str()).as_str()
            )
        );
        setting.spec(words.iter().map(|word| word.replace(FILE, &path)), folder)
    }
}

/// Reads a line if it starts an executable that holds one of a framework's `marks`. `junit_of` finds
/// the JUnit file among the executable's arguments.
pub(crate) fn read_line(
    inquiry: &Inquiry<'_>,
    line: Line,
    marks: &'static [&'static str],
    junit_of: fn(Vec<String>) -> Result<Option<String>>,
) -> Result<Option<Reading>> {
    let Some(mut reading) = read_line_behind(inquiry, line, marks, |_| false)? else {
        return Ok(None);
    };
    let junit = junit_of(Executables::of_reading(inquiry.suite, &reading).arguments)?;
    reading.line.junit = junit.map(|path| reading.line.folder.join(path));
    Ok(Some(reading))
}

/// As `read_line`, also behind a program that `is_allowed`.
pub(crate) fn read_line_behind(
    inquiry: &Inquiry<'_>,
    mut line: Line,
    marks: &'static [&'static str],
    is_allowed: fn(&str) -> bool,
) -> Result<Option<Reading>> {
    let is_wrapper = move |word: &str| {
        let name = program_name(word);
        PLAIN_WRAPPERS.contains(&name) || OTHER_WRAPPERS.contains(&name) || is_allowed(word)
    };
    let mut words = line.command.clone();
    let is_wrapped = is_wrapper(&words[0]);
    let candidates: Vec<_> = words
        .iter()
        .take(if is_wrapped { words.len() } else { 1 })
        .map(|word| program_path(word, &line.folder))
        .collect();
    let search = move || {
        // Only the first program that is no wrapper can be the one that is started.
        let mut programs = candidates
            .into_iter()
            .enumerate()
            .filter_map(|(position, path)| Some((position, path?)));
        Ok(programs
            .find(|(_, path)| !is_wrapper(path.as_str()))
            .filter(|(_, path)| has_mark(path, marks)))
    };
    let Some((position, path)) = inquiry.search(search)? else {
        return Ok(None);
    };
    let mut own_words = words.split_off(position);
    own_words[0] = FILE.into();
    let detected = Detected::new(
        [line.adapt_wrappers(position), own_words].concat(),
        vec![files::relative(&inquiry.suite.root, path.as_str())],
    );
    Ok(Some(Reading::serial(detected, line)))
}

/// For a `file` that a framework was asked to write, and that no process has written for the whole run.
pub(crate) fn note_on_report(file: &str) -> String {
    format!("{file} is missing or incomplete; the results are in the report folder")
}

/// Runs one test of an executable whose output cannot be followed.
pub(crate) fn launch_alone(
    exit_judge: impl ExitJudge + 'static,
    spec: Spec,
    unit: &UnitId,
    setting: &WorkerSetting,
) -> Launch {
    let output = setting.capture();
    let mut launch =
        single_process::launch_with(exit_judge, spec, unit, Program::OfTheUnit, output);
    launch.events.push(Event::note(format!(
        "{unit} replaces the reporter, so each of its tests gets a process and is judged by how that ends"
    )));
    launch
}

fn program_path(word: &str, folder: &Utf8Path) -> Option<Utf8PathBuf> {
    which::which_in(word, std::env::var_os("PATH"), folder)
        .ok()?
        .try_into()
        .ok()
}

/// Whether the file is a compiled program that holds one of these texts.
pub(crate) fn has_mark(path: &Utf8Path, marks: &[&str]) -> bool {
    let search = || -> Option<bool> {
        let mut file = File::open(path).ok()?;
        let mut start = [0; 2];
        std::io::Read::read_exact(&mut file, &mut start).ok()?;
        let is_script = start == *b"#!";
        Some(
            !is_script
                && AhoCorasick::new(marks)
                    .ok()?
                    .stream_find_iter(file)
                    .next()?
                    .is_ok(),
        )
    };
    search().unwrap_or(false)
}
