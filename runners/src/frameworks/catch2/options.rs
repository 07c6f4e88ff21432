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
        let is_junit =
            |(reporter, _): &&(String, _)| reporter.to_lowercase().starts_with("junit::");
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
        let has_seed = !words::values(&words, &["--rng-seed"], Value::Required).is_empty();
        // From 3.9 on the order is random by default. With no seed, this one can be had again.
        let order = words::take_last(&mut words, &["--order"]);
        let order = order.or_else(|| (!has_seed).then(|| "decl".into()));
        let is_random = order.as_ref().is_some_and(|order| order.starts_with('r'));
        let drawn_seed = (is_random && !has_seed).then(|| fastrand::u32(..));
        let mut common = Vec::new();
        if let Some(order) = order {
            common.extend(["--order".into(), order]);
        }
        if let Some(seed) = drawn_seed {
            common.extend(["--rng-seed".into(), seed.to_string()]);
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
            gates,
        })
    }

    /// As `Framework::selecting_arguments`.
    pub(super) fn phrases(self) -> Vec<String> {
        let narrowing = words::values(&self.common, &NARROWING, Value::Required);
        [self.selecting, narrowing].concat()
    }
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

/// Whether this `reporter` is the one that we read.
pub(super) fn is_xml(reporter: &str) -> bool {
    let name = reporter.split("::").next();
    name.is_some_and(|name| name.eq_ignore_ascii_case("xml"))
}
