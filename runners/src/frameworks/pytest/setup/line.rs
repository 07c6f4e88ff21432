//! Reads a user's own pytest line. pytest itself says what the words after its name mean.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::detect::{self, Settings};
use crate::api::{Inquiry, Reading, Workers};
use crate::command_line::launchers;
use crate::command_line::line::{self, Line};
use crate::command_line::words;
use crate::command_line::words::program_name;
use crate::paths::files;

const NAMES: [&str; 3] = ["pytest", "py.test", "pytest-3"];
/// The words that `describe.py` finds after the user's: `-p` and its own name.
const ADDED_WORDS: usize = 2;

/// What `line.py` says of the words after pytest's name.
#[derive(Deserialize)]
struct Meaning {
    words: Vec<String>,
    /// Positions in `words`: of paths and test ids, and of options that become the lane's settings.
    path_positions: Vec<usize>,
    lane_positions: Vec<usize>,
    paths: Vec<String>,
    tests: BTreeMap<String, Vec<String>>,
    jobs: usize,
    jobs_are_automatic: bool,
    dist: String,
}

pub(crate) fn read(inquiry: &Inquiry<'_>, mut line: Line) -> Result<Option<Reading>> {
    let suite = inquiry.suite;
    let mut words = line.command.clone();
    if words.iter().any(|word| is_pytest(word)) {
        check_launcher(&words)?;
    }
    let Some(position) = position_of_pytest(&words) else {
        return Ok(None);
    };
    let mut arguments = words.split_off(position + 1);
    // Our own options must be able to follow.
    arguments.retain(|word| word != "--");
    // Each rank would write its own outcomes over the others'.
    let has_launcher = words.iter().any(|word| launchers::is_launcher(word));
    let junit = has_launcher
        .then(|| words::take_last(&mut arguments, &["--junitxml", "--junit-xml"]))
        .flatten();
    let command = [line.adapt_wrappers(position + 1), arguments].concat();
    let to_ask = suite.started_by(&command, &line.variables);
    let asking = detect::ask_pytest(inquiry.host, &to_ask, inquiry.start_up_limit);
    let mut settings: Settings<Meaning> = inquiry.wait_for(asking)?;
    let meaning = settings
        .line
        .take()
        .context("pytest did not say what its line means")?;
    let root = suite.root.clone();
    let detected = inquiry.search(move || detect::patterns(&root, &settings))?;
    let relative = |path: &String| files::relative(&suite.root, path);
    let paths: Vec<_> = meaning.paths.iter().map(relative).collect();
    let mut detected =
        detected.with_context(|| format!("pytest has no test file in {}", paths.join(", ")))?;
    let (command, typed) = meaning.take_apart(command);
    detected.command = Some(command);
    let tests = meaning
        .tests
        .iter()
        .map(|(path, names)| (relative(path), names.clone()));
    Ok(Some(Reading {
        detected,
        workers: meaning.workers()?,
        isolation: None,
        retries: None,
        line: Line {
            typed,
            paths,
            tests: tests.collect(),
            junit: junit.map(|file| line.folder.join(file)),
            ..line
        },
    }))
}

fn is_pytest(word: &str) -> bool {
    NAMES.contains(&program_name(word)) || word == "-mpytest"
}

pub(super) fn position_of_pytest(words: &[String]) -> Option<usize> {
    line::position_behind_launcher(words, is_pytest)
}

pub(crate) fn check_launcher(command: &[String]) -> Result<()> {
    launchers::check_one_program(command)?;
    let end = command.iter().position(|word| is_pytest(word));
    launchers::check(&command[..end.unwrap_or(command.len())])
}

impl Meaning {
    /// The command without its paths and the lane's settings, and those paths.
    fn take_apart(&self, command: Vec<String>) -> (Vec<String>, Vec<String>) {
        let own_words = &self.words[..self.words.len().saturating_sub(ADDED_WORDS)];
        // A wrapper may put words of its own in front, so the two lists are matched from their ends.
        let pairs = command.iter().rev().zip(own_words.iter().rev());
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        let mut kept = command;
        let ends = kept.split_off(kept.len() - shared);
        let mut typed = Vec::new();
        for (word, position) in ends.into_iter().zip(own_words.len() - shared..) {
            if self.path_positions.binary_search(&position).is_ok() {
                typed.push(word);
            } else if !self.lane_positions.contains(&position) {
                kept.push(word);
            }
        }
        (kept, typed)
    }

    fn workers(&self) -> Result<Option<Workers>> {
        if self.jobs == 0 {
            return Ok(None);
        }
        ensure!(
            self.dist != "each",
            "--dist each cannot be used in a lane; see --repeat"
        );
        Ok(Some(Workers {
            count: self.jobs,
            is_automatic: self.jobs_are_automatic,
            share_files: !matches!(&*self.dist, "loadfile" | "loadscope"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytest_is_found_behind_wrappers_and_not_among_other_programs_words() {
        for (line, wanted) in [
            ("pytest -k pytest", Some(0)),
            (".venv/bin/py.test", Some(0)),
            ("python3 -X dev -m pytest", Some(4)),
            ("python -mpytest", Some(1)),
            ("uv run --with pytest pytest tests", Some(4)),
            ("conda run -n pytest python -m pytest", Some(6)),
            ("xvfb-run -a pytest make", Some(2)),
            ("make pytest", None),
            ("uv run tox -e pytest", None),
            ("mpiexec -n 2 python -m pytest", Some(5)),
            ("ctest -j 4", None),
        ] {
            let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(position_of_pytest(&words), wanted, "{line}");
        }
    }
}
