//! What a bisection concluded, as `bisect.json` holds it.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use shardwatch_reports::folder::Folder;
use shardwatch_reports::record::{FORMAT, Finished};
use shardwatch_reports::text::{self, Secrets};
use shardwatch_reports::{Outcome, ownership};
use shardwatch_watchdog::parse_signal;

use crate::lane::config::Lane;
use crate::lane::selection::{Pick, Tests};

const FILE: &str = "bisect.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerKind {
    Found,
    NotReproduced,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub(super) format: u32,
    pub verdict: AnswerKind,
    /// One sentence on why.
    pub reason: String,
    /// The smallest set, in run order. If the search was cut short, the smallest so far.
    pub files: Vec<String>,
    pub culprit: Option<String>,
    pub tests: Vec<String>,
    pub trials: usize,
    pub reproduce: Option<String>,
    /// Configuration that keeps the lane going until the fault is mended.
    pub quarantine: Option<String>,
    pub ending: Option<Ending>,
    /// With `--good`: the full hash of the commit that brought it.
    pub commit: Option<String>,
    /// With `--good`, and no single answer: the commits that may have, newest first.
    pub commits: Vec<String>,
}

/// The reason in `bisect.json` until there is an answer.
pub(super) const NOT_ENDED: &str = "the bisection has not ended, or was killed";

/// The result that was sought.
#[derive(Clone, Debug, Serialize)]
pub struct Ending {
    pub outcome: Outcome,
    /// Empty where progress was not visible.
    pub id: String,
    pub message: String,
    /// The relevant frames.
    pub stack: String,
    pub detail: String,
}

impl Ending {
    pub(super) fn of(result: &Finished, brief: &str, secrets: &Secrets) -> Self {
        Self {
            outcome: result.outcome,
            id: result.id(),
            message: result.message.clone(),
            stack: secrets.mask(brief).into(),
            detail: result.detail.clone(),
        }
    }
}

impl Answer {
    pub(super) fn new(verdict: AnswerKind, reason: impl Into<String>) -> Self {
        let (files, tests) = Default::default();
        Self {
            format: FORMAT,
            verdict,
            reason: reason.into(),
            files,
            culprit: None,
            tests,
            trials: 0,
            reproduce: None,
            quarantine: None,
            ending: None,
            commit: None,
            commits: Vec::new(),
        }
    }

    pub(super) fn save(&self, file: &AnswerFile) -> Result<()> {
        let masked = Self {
            reason: file.secrets.mask(&self.reason).into(),
            ..self.clone()
        };
        let json = serde_json::to_string_pretty(&masked)?;
        file.folder
            .replace(FILE, |out| Ok(writeln!(out, "{json}")?))
    }
}

/// Where the answer goes.
pub(super) struct AnswerFile {
    folder: Folder,
    secrets: Secrets,
}

impl AnswerFile {
    pub(super) fn claim(folder: &Path, secrets: &Secrets) -> Result<Self> {
        ownership::check(&folder.join(FILE))?;
        Ok(Self {
            folder: Folder::claim(folder)?,
            secrets: secrets.clone(),
        })
    }
}

pub(super) fn noun(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Fail => "failure",
        other => other.name(),
    }
}

/// An expectation for a test that goes wrong by itself, and solitude for what harms others.
/// `tests` are those that are needed for the `ending`.
pub(super) fn quarantine(
    lane: &Lane,
    files: &[String],
    tests: &[String],
    culprit: &str,
    ending: &Finished,
) -> String {
    let rule = rule_for(&lane.name, files, tests, culprit, ending);
    if !lane.has_no_configuration() {
        return rule;
    }
    let name = &lane.name;
    format!("# For ci-config.toml. `run` takes it with --lane {name}.\n{rule}")
}

fn rule_for(
    lane: &str,
    files: &[String],
    tests: &[String],
    culprit: &str,
    ending: &Finished,
) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let is_bare_key = lane
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let lane = if is_bare_key {
        lane.to_owned()
    } else {
        quoted(lane)
    };
    let alone = |id: &str| {
        format!(
            "[[lanes.{lane}.override]]\ntest = {}\nalone = true\n",
            quoted(id)
        )
    };
    let polluter = tests.iter().find(|test| **test != ending.id());
    match files {
        [_] if let Some(polluter) = polluter.filter(|_| ending.name.is_some()) => alone(polluter),
        [_] if ending.unit == culprit && ending.name.is_some() => {
            let signal = ending
                .ending
                .as_ref()
                .and_then(|ending| ending.signal.as_deref())
                .filter(|signal| parse_signal(signal).is_some());
            let signal = signal
                .map(|signal| format!("signal = \"{signal}\"\n"))
                .unwrap_or_default();
            let test = quoted(&ending.id());
            let outcome = ending.outcome;
            format!(
                "[[lanes.{lane}.expect]]\ntest = {test}\noutcome = \"{outcome}\"\n{signal}reason = \"found by bisect\"\n"
            )
        }
        [_] => format!(
            "# Add to the existing [lanes.{lane}]:\nexclude = [{}]\n",
            quoted(culprit)
        ),
        _ => alone(culprit),
    }
}

/// A trial's set in a few words.
pub(super) fn describe(picks: &[Pick]) -> String {
    let units: Vec<_> = picks.iter().map(|pick| &pick.unit).collect();
    let files = if units.len() <= 2 {
        text::some_of(&units, 2)
    } else {
        text::counted(units.len(), "file")
    };
    let tests = picks.iter().map(|pick| {
        if let Tests::Exactly(names) = &pick.tests {
            Some(names.len())
        } else {
            None
        }
    });
    tests.sum::<Option<usize>>().map_or(files.clone(), |count| {
        format!("{} of {files}", text::counted(count, "test"))
    })
}
