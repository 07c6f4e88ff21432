//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

mod follower;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use follower::Follower;

use super::listing::{self, Refusal};
use super::{Event, Events, Launch, Need, Report, Request, Runner, Seat, Status};
use crate::config::Lane;
use crate::watchdog::{Channel, CommandLine};

/// Flags that would change the lines we follow, or run a test other than once. They come last, and so win.
const FORCED: [&str; 5] =
    ["--gtest_color=no", "--gtest_brief=0", "--gtest_repeat=1", "--gtest_print_time=1", "--gtest_fail_fast=0"];

pub(super) struct Gtest {
    /// A wrapper such as `compute-sanitizer`, with or without `{file}`.
    wrapper: Vec<String>,
    arguments: Vec<String>,
    root: PathBuf,
}

impl Gtest {
    pub(super) fn new(lane: &Lane, arguments: &[String]) -> Result<Self> {
        for word in lane.command.iter().chain(arguments) {
            ensure!(
                !word.starts_with("--gtest_repeat") || word == "--gtest_repeat=1",
                "use --repeat in place of {word}"
            );
            ensure!(!word.starts_with("--gtest_list_tests"), "{word} runs no test");
        }
        let mut wrapper = lane.command.clone();
        if !wrapper.iter().any(|word| word.contains("{file}")) {
            wrapper.push("{file}".into());
        }
        Ok(Self { wrapper, arguments: arguments.to_vec(), root: lane.root.clone() })
    }

    fn command(&self, unit: &str, seat: &Seat<'_>) -> CommandLine {
        let words = self.wrapper.iter().map(|word| word.replace("{file}", &format!("./{unit}")));
        seat.command(words, &self.root).args(&self.arguments).args(FORCED)
    }
}

impl Runner for Gtest {
    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let (unit, tests, needs) = match request {
            Request::Collect { unit, .. } => {
                let command = self.command(unit, seat).args(["--gtest_list_tests"]);
                let is_filtered = command.words.iter().any(|word| word.starts_with("--gtest_filter"))
                    || command.lookup("GTEST_FILTER").is_some();
                // Silence may be a filter that matches nothing. Otherwise it is a program that gave up before GoogleTest began.
                let strictly =
                    |text: &str| if text.trim().is_empty() { Err(Refusal::NotAListing) } else { parse_listing(text) };
                return Ok(listing::launch(command, if is_filtered { parse_listing } else { strictly }));
            }
            Request::Run { unit, tests, needs, .. } => (unit, tests, needs),
            _ => bail!("a GoogleTest process serves one request"),
        };
        let command = self.command(unit, seat);
        let runs_disabled = command
            .words
            .iter()
            .any(|word| matches!(word.strip_prefix("--gtest_also_run_disabled_tests"), Some("" | "=1" | "=true")))
            || command.lookup("GTEST_ALSO_RUN_DISABLED_TESTS").is_some_and(|value| value != "0");
        let (mut events, mut waiting) = (Events::new(), HashMap::new());
        for (index, name) in tests.iter().enumerate().filter_map(|(index, test)| Some((index, test.name.clone()?))) {
            let need = suite_need(unit, &name).what;
            let report = if !runs_disabled && name.split(['.', '/']).any(|part| part.starts_with("DISABLED_")) {
                Report::with_status(Status::Skipped, "disabled")
            } else if needs.banned.contains(&need) {
                Report::with_status(Status::NotRun, need)
            } else {
                waiting.insert(name, index);
                continue;
            };
            events.push_back(Event::Finished { test: Some(index), report, output: String::new() });
        }
        // One argument cannot hold every name.
        let folder = seat.folder()?;
        let (flags, names) = (folder.path().join("flags"), waiting.keys().map(|name| &**name).collect::<Vec<_>>());
        std::fs::write(
            &flags,
            format!("--gtest_filter={}\n", if names.is_empty() { "-*".into() } else { names.join(":") }),
        )?;
        let command = command.args([format!("--gtest_flagfile={}", flags.display())]);
        let decoder = Follower::new(unit, waiting, seat.capture(), folder);
        Ok(Launch { command, channel: Channel::None, decoder: Box::new(decoder), events })
    }
}

fn parse_listing(text: &str) -> Result<Vec<String>, Refusal> {
    if text.contains("This program contains tests written using Google Test") {
        return Err(Refusal::BadArguments(
            "GoogleTest does not know one of the --gtest_ flags that were passed".into(),
        ));
    }
    let (mut suite, mut tests) = (None, Vec::new());
    for line in text.lines().map(|line| line.split("  # ").next().unwrap_or(line)) {
        match (line.strip_prefix("  "), suite) {
            (Some(name), Some(suite)) if !name.is_empty() && !name.contains(' ') => {
                tests.push(format!("{suite}{name}"))
            }
            (None, _) if line.ends_with('.') && !line.contains(' ') => suite = Some(line),
            _ => {}
        }
    }
    // Any program can print nothing of interest and exit 0, and it must not pass for an empty suite.
    let said_more = text.lines().any(|line| !line.trim().is_empty() && !line.starts_with("Running main() from"));
    if tests.is_empty() && said_more { Err(Refusal::NotAListing) } else { Ok(tests) }
}

fn suite_need(unit: &str, name: &str) -> Need {
    Need { what: format!("the set-up of {unit}::{}", name.split('.').next().unwrap_or(name)), wide: false }
}
