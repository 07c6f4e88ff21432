//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

mod follower;
mod listing;
mod outside;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use follower::Follower;
use shardwatch_reports::record::Note;

use super::arguments::Options;
use super::{Absence, Event, Events, Launch, Need, Report, Request, Runner, Seat, Status};
use crate::config::Lane;
use crate::watchdog::{Channel, CommandLine};

/// Flags that would change the lines we follow, or run a test other than once. They come last, and
/// so win.
const FORCED: [&str; 5] = [
    "--gtest_color=no",
    "--gtest_brief=0",
    "--gtest_repeat=1",
    "--gtest_print_time=1",
    "--gtest_fail_fast=0",
];

/// With these, an executable would run only a part of the tests that it is asked for.
const SHARDING_VARIABLES: [&str; 3] = [
    "GTEST_TOTAL_SHARDS",
    "GTEST_SHARD_INDEX",
    "GTEST_SHARD_STATUS_FILE",
];
/// Settings, by the name in their flag and their variable, that do not do what the user expects,
/// and what to say.
const NOTED: [(&str, &str); 4] = [
    ("total_shards", "has no effect; use --shard"),
    ("repeat", "has no effect; use --repeat"),
    ("fail_fast", "has no effect; use --fail-fast"),
    (
        "output",
        "gets only the tests of the last process that writes it; the report folder has them all",
    ),
];
/// A filter cannot quote these, so in a name each is matched by a wildcard.
const FILTER_SYNTAX: [char; 3] = ['-', ':', '*'];
/// The name of the file that tells a process its tests.
const FLAGS: &str = "flags";

pub(super) const OPTIONS: Options = Options {
    selecting: &[
        "--gtest_filter",
        "--gtest_flagfile",
        "--gtest_also_run_disabled_tests",
    ],
    harmless: &[("--gtest_", false)],
    switches: &[],
    has_name_filters: false,
};

/// What chooses tests in the lane's `command`, its environment and `arguments`.
pub(super) fn selecting_arguments(command: &CommandLine, arguments: &[String]) -> Vec<String> {
    let mut words: Vec<_> = command
        .words
        .iter()
        .filter(|word| word.starts_with("--gtest_"))
        .cloned()
        .collect();
    for name in ["filter", "flagfile", "also_run_disabled_tests"] {
        let value = command.lookup(&format!("GTEST_{}", name.to_uppercase()));
        words.extend(value.map(|value| format!("--gtest_{name}={value}")));
    }
    OPTIONS.selection(&[&words, arguments].concat())
}

pub(super) struct Gtest {
    /// A wrapper such as `compute-sanitizer`, with or without `{file}`.
    wrapper: Vec<String>,
    arguments: Vec<String>,
    root: PathBuf,
}

impl Gtest {
    pub(super) fn new(lane: &Lane, arguments: &[String], notes: &mut Vec<Note>) -> Result<Self> {
        for word in lane.command.iter().chain(arguments) {
            ensure!(
                !word.starts_with("--gtest_repeat") || word == "--gtest_repeat=1",
                "use --repeat in place of {word}"
            );
            ensure!(
                !word.starts_with("--gtest_list_tests"),
                "{word} runs no test"
            );
        }
        let line = CommandLine {
            env: lane.env.clone(),
            ..CommandLine::new(&lane.command, &lane.root)
        }
        .args(arguments);
        for (name, remark) in NOTED {
            let flag = format!("--gtest_{name}");
            let variable = format!("GTEST_{}", name.to_uppercase());
            if line
                .words
                .iter()
                .any(|word| word.starts_with(&flag) && word != "--gtest_repeat=1")
            {
                notes.push(Note::new("option", format!("{flag} {remark}")));
            } else if line.lookup(&variable).is_some() {
                notes.push(Note::new("option", format!("{variable} {remark}")));
            }
        }
        let mut wrapper = lane.command.clone();
        if !wrapper.iter().any(|word| word.contains("{file}")) {
            wrapper.push("{file}".into());
        }
        Ok(Self {
            wrapper,
            arguments: arguments.to_vec(),
            root: lane.root.clone(),
        })
    }

    fn command(&self, unit: &str, seat: &Seat<'_>) -> CommandLine {
        let words = self
            .wrapper
            .iter()
            .map(|word| word.replace("{file}", &format!("./{unit}")));
        let command = seat
            .command(words, &self.root)
            .args(&self.arguments)
            .args(FORCED);
        CommandLine {
            unset: SHARDING_VARIABLES.map(Into::into).into(),
            ..command
        }
    }

    fn list(&self, unit: &str, seat: &Seat<'_>) -> Result<Launch> {
        let folder = seat.folder()?;
        let file = folder.path().join("tests.json");
        let command = self.command(unit, seat);
        let is_filtered = command
            .words
            .iter()
            .any(|word| word.starts_with("--gtest_filter"))
            || command.lookup("GTEST_FILTER").is_some();
        let command = command.args([
            "--gtest_list_tests".into(),
            format!("--gtest_output=json:{}", file.display()),
        ]);
        let read = move |printed: &str| {
            listing::read(&folder.path().join("tests.json"), printed, is_filtered)
        };
        Ok(super::listing::launch(command, read))
    }
}

impl Runner for Gtest {
    fn absence(&self, unit: &str) -> Option<Absence> {
        Absence::of_file(&self.root, unit)
    }

    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let (unit, tests, needs) = match request {
            Request::Collect { unit, .. } => return self.list(unit, seat),
            Request::Run {
                unit, tests, needs, ..
            } => (unit, tests, needs),
            _ => bail!("a GoogleTest process serves one request"),
        };
        let command = self.command(unit, seat);
        let mut events = Events::new();
        let mut waiting = HashMap::new();
        for (index, name) in tests
            .iter()
            .enumerate()
            .filter_map(|(index, test)| Some((index, test.name.clone()?)))
        {
            let need = suite_need(unit, &name).what;
            if !needs.banned.contains(&need) {
                waiting.insert(name, index);
                continue;
            }
            let report = Report::with_status(Status::NotRun, need);
            events.push_back(Event::Finished {
                test: Some(index),
                report,
                output: String::new(),
            });
        }
        // One argument cannot hold every name.
        let folder = seat.folder()?;
        let flags = folder.path().join(FLAGS);
        let names = waiting
            .keys()
            .map(|name| name.replace(FILTER_SYNTAX, "?"))
            .collect::<Vec<_>>();
        std::fs::write(
            &flags,
            format!(
                "--gtest_filter={}\n",
                if names.is_empty() {
                    "-*".into()
                } else {
                    names.join(":")
                }
            ),
        )?;
        let command = command.args([format!("--gtest_flagfile={}", flags.display())]);
        let decoder = Follower::new(unit, waiting, seat.capture(), folder);
        Ok(Launch {
            command,
            channel: Channel::None,
            decoder: Box::new(decoder),
            events,
        })
    }
}

fn suite_need(unit: &str, name: &str) -> Need {
    Need {
        what: format!(
            "the set-up of {unit}::{}",
            name.split('.').next().unwrap_or(name)
        ),
        wide: false,
    }
}
