//! Sorts Catch2's arguments into those that choose tests, those that are ours, and the rest.

use anyhow::{Result, ensure};

use crate::command_line::words::{self, Value};

/// Options that choose among the test cases, and so are needed only for the listing.
const SELECTING: [&str; 4] = ["-f", "--input-file", "--shard-count", "--shard-index"];
/// Options that choose within a test case.
const NARROWING: [&str; 6] = [
    "-c",
    "--section",
    "-g",
    "--generator-index",
    "-p",
    "--path-filter",
];
/// With these for a seed, each process would draw its own.
const SEED_SOURCES: [&str; 2] = ["time", "random-device"];
/// The options that take no value. Any other, such as one of the executable's own, may take the
/// next word.
const SWITCHES: [&str; 13] = [
    "-s",
    "--success",
    "-b",
    "--break",
    "-e",
    "--nothrow",
    "-i",
    "--invisibles",
    "-#",
    "--filenames-as-tags",
    "--skip-benchmarks",
    "--benchmark-no-analysis",
    "--allow-running-no-tests",
];

pub(super) struct Arguments {
    /// For every process.
    pub common: Vec<String>,
    pub selecting: Vec<String>,
    /// Those that write a file: each as version 3 takes it, and that file.
    pub reporters: Vec<(String, String)>,
    pub junit: Option<String>,
    /// Those that print.
    pub printers: Vec<String>,
    /// After so many failed assertions, the run is to stop.
    pub abort_after: Option<usize>,
    /// We have drawn this for a random order, so that all processes have the same.
    pub drawn_seed: Option<u32>,
    /// The console is to show durations of so many seconds or more.
    pub shortest_duration: Option<f64>,
    /// The value of `--durations`, which cannot be given twice.
    durations: Option<String>,
    /// The `-w` options that are about the whole run.
    pub gates: Vec<String>,
}

impl Arguments {
    pub(super) fn read(mut words: Vec<String>) -> Result<Self> {
        let lists = |word: &String| {
            word.starts_with("--list-")
                || ["-l", "-t", "-h", "-?", "--help"].contains(&word.as_str())
        };
        ensure!(
            !words.iter().any(lists),
            "with those arguments, Catch2 runs no test"
        );
        let (reporters, printers) = take_reporters(&mut words);
        let is_junit = |(reporter, _): &&(String, _)| name_of_reporter(reporter) == "junit";
        let junit = reporters
            .iter()
            .rfind(is_junit)
            .map(|(_, file)| file.clone());
        let aborts = words::take_switch(&mut words, &["-a", "--abort"]);
        let abort_after = words::take_last(&mut words, &["-x", "--abortx"]);
        let abort_after = abort_after.and_then(|count| count.parse().ok());
        words::take_switch(&mut words, &["--allow-running-no-tests"]);
        let (gates, warnings): (Vec<_>, Vec<_>) =
            words::take(&mut words, &["-w", "--warn"], Value::Required)
                .into_iter()
                .partition(|warning| ["UnmatchedTestSpec", "NoTests"].contains(&warning.as_str()));
        for warning in warnings {
            words.extend(["--warn".into(), warning]);
        }
        let mut selecting = Vec::new();
        for name in SELECTING {
            for value in words::take(&mut words, &[name], Value::Required) {
                selecting.extend([name.into(), value]);
            }
        }
        let durations = words::take_last(&mut words, &["-d", "--durations"]);
        let least = words::values(&words, &["-D", "--min-duration"], Value::Required).pop();
        let shortest_duration = match &durations {
            Some(wish) => is_yes(wish).then_some(0.0),
            None => least.and_then(|seconds| seconds.parse().ok()),
        };
        let seed = words::take_last(&mut words, &["--rng-seed"]);
        // From 3.9 on the order is random by default. With no seed, this one can be had again.
        let order = words::take_last(&mut words, &["--order"]);
        let order = order.or_else(|| seed.is_none().then(|| "decl".into()));
        let is_random = order.as_ref().is_none_or(|order| order.starts_with('r'));
        let is_seed_open = seed
            .as_deref()
            .is_none_or(|seed| SEED_SOURCES.contains(&seed));
        let drawn_seed = (is_random && is_seed_open).then(|| fastrand::u32(..));
        let mut common = Vec::new();
        if let Some(order) = order {
            common.extend(["--order".into(), order]);
        }
        if let Some(seed) = drawn_seed.map(|seed| seed.to_string()).or(seed) {
            common.extend(["--rng-seed".into(), seed]);
        }
        let mut awaits_value = false;
        for word in words {
            let is_option = word.starts_with('-');
            let is_filter = !is_option && (!awaits_value || word.starts_with(['[', '~']));
            awaits_value = is_option && !word.contains('=') && !SWITCHES.contains(&word.as_str());
            if is_filter {
                selecting.push(word)
            } else {
                common.push(word)
            }
        }
        Ok(Self {
            common,
            selecting,
            reporters,
            junit,
            printers,
            abort_after: abort_after.or(aborts.then_some(1)),
            drawn_seed,
            shortest_duration,
            durations,
            gates,
        })
    }

    /// For a process that is not followed by its console.
    pub(super) fn words_for_durations(&self) -> Vec<String> {
        let words = self
            .durations
            .iter()
            .map(|wish| ["--durations".into(), wish.clone()]);
        words.flatten().collect()
    }

    /// As `Framework::selecting_arguments`.
    pub(super) fn phrases(self) -> Vec<String> {
        let narrowing = words::values(&self.common, &NARROWING, Value::Required);
        [self.selecting, narrowing].concat()
    }
}

fn is_yes(word: &str) -> bool {
    ["y", "1", "true", "yes", "on"].contains(&word.to_lowercase().as_str())
}

/// Returns those that write a file, as `Arguments::reporters` has them, and those that print.
fn take_reporters(words: &mut Vec<String>) -> (Vec<(String, String)>, Vec<String>) {
    let default_file = words::take_last(words, &["-o", "--out"]);
    let mut reporters = words::take(words, &["-r", "--reporter"], Value::Required);
    if reporters.is_empty() {
        reporters.push("console".into());
    }
    let mut writers = Vec::new();
    let mut printers = Vec::new();
    for mut reporter in reporters {
        if let Some(file) = default_file
            .as_ref()
            .filter(|_| !reporter.contains("::out="))
        {
            reporter = format!("{reporter}::out={file}");
        }
        let mut parts = reporter.split("::");
        let file = parts.find_map(|part| part.strip_prefix("out="));
        match file.filter(|file| !file.starts_with(['-', '%'])) {
            Some(file) => writers.push((reporter.clone(), file.to_owned())),
            None => printers.push(reporter),
        }
    }
    (writers, printers)
}

/// Without its options, and in lower case.
pub(super) fn name_of_reporter(reporter: &str) -> String {
    let name = reporter.split("::").next();
    name.unwrap_or_default().to_lowercase()
}
