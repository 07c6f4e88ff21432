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
    pub junit: Option<String>,
    pub notes: Vec<String>,
    /// About options that could change a result, and are not applied.
    pub complaints: Vec<String>,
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
        let mut notes = Vec::new();
        let junit = take_reporters(&mut words, &mut notes);
        let aborts = words::take_switch(&mut words, &["-a", "--abort"]);
        if words::take_last(&mut words, &["-x", "--abortx"]).is_some() || aborts {
            notes.push("Catch2's --abort has no effect; use --fail-fast".into());
        }
        words::take_switch(&mut words, &["--allow-running-no-tests"]);
        let mut complaints = Vec::new();
        for warning in words::values(&words, &["-w", "--warn"], Value::Required) {
            if ["UnmatchedTestSpec", "NoTests"].contains(&warning.as_str()) {
                complaints.push(format!(
                    "Catch2's -w {warning} has no effect; remove it, and see min-tests"
                ));
            }
        }
        let mut selecting = Vec::new();
        for name in SELECTING {
            for value in words::take(&mut words, &[name], Value::Required) {
                selecting.extend([name.into(), value]);
            }
        }
        // From 3.9 on the order is random, and each process would draw its own.
        let mut common = vec![
            "--order".into(),
            words::take_last(&mut words, &["--order"]).unwrap_or("decl".into()),
        ];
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
            junit,
            notes,
            complaints,
        })
    }

    /// As `Framework::selecting_arguments`.
    pub(super) fn phrases(self) -> Vec<String> {
        let narrowing = words::values(&self.common, &NARROWING, Value::Required);
        [self.selecting, narrowing].concat()
    }
}

/// Returns the file of a JUnit reporter, if there is one.
fn take_reporters(words: &mut Vec<String>, notes: &mut Vec<String>) -> Option<String> {
    let default_file = words::take_last(words, &["-o", "--out"]);
    let mut junit = None;
    for reporter in words::take(words, &["-r", "--reporter"], Value::Required) {
        let name = reporter
            .split("::")
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let own_file = reporter
            .split("::")
            .find_map(|part| part.strip_prefix("out="));
        match own_file.or(default_file.as_deref()).filter(|file| !file.starts_with(['-', '%'])) {
            Some(file) if name == "junit" => junit = Some(file.to_owned()),
            Some(file) => notes.push(format!("Catch2's {name} reporter does not write {file}; the results are in the report folder")),
            None => {}
        }
    }
    if let Some(file) = default_file.filter(|_| junit.is_none() && notes.is_empty()) {
        notes.push(format!(
            "Catch2 does not write {file}; the results are in the report folder"
        ));
    }
    junit
}
