//! Sums up one test's attempts, and advises on its quarantine.

use std::cmp::Ordering;

use serde::Serialize;

use super::cost::Cost;
use super::places::{Place, Visit};
use super::reading::{Attempt, Read, TestAttempts};
use super::runs::{Runs, short_commit};
use super::streaks::{Fate, Streaks};
use crate::{Outcome, text};

const MOST_POINTS: usize = 100;
const FEWEST_FLAKES_FOR_QUARANTINE: usize = 2;

#[derive(Serialize)]
pub struct TestHistory {
    pub id: String,
    pub lane: String,
    pub kind: Kind,
    /// Those in which it has run.
    pub runs: usize,
    pub flakes: usize,
    /// The runs in which it was not broken, and the share of those with a flake.
    pub sound_runs: usize,
    pub flake_rate: f64,
    pub clean_runs: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    broken: Option<Breakage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    follows: Option<Place>,
    /// Whether a rule or a marker has expected it to fail in its latest run.
    pub expected: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Advice>,
    #[serde(flatten)]
    pub cost: Cost,
    /// For its plots. Each stands for one or more runs.
    #[serde(skip)]
    pub(super) points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Broken,
    Flaky,
    Steady,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Advice {
    Add,
    Remove,
}

#[derive(Serialize)]
struct Breakage {
    runs: usize,
    /// Those of its first bad run, and of the run before that.
    commit: Option<String>,
    last_good_commit: Option<String>,
    has_passed_before: bool,
    /// A retry has cleared it in each of those runs.
    passes_on_retry: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Point {
    /// The worst of its runs, and their mean time.
    pub fate: Fate,
    pub seconds: f32,
}

impl TestHistory {
    /// `None` if all its runs are set apart.
    pub(super) fn of(test: TestAttempts, read: &Read, runs: &Runs) -> Option<Self> {
        let run_of = |attempt: &Attempt| runs.run_of[attempt.shard_run as usize];
        let time_of = |attempt: &Attempt| read.shard_runs[attempt.shard_run as usize].time;
        let mut attempts = test.attempts;
        add_clean_loads(&mut attempts, read, &test.lane, &test.id);
        attempts.retain(|attempt| run_of(attempt).is_some());
        attempts.sort_by(|one, other| {
            let by_run = run_of(one).cmp(&run_of(other));
            by_run.then_with(|| time_of(one).total_cmp(&time_of(other)))
        });
        let expected = matches!(
            attempts.last()?.outcome,
            Outcome::Xfail | Outcome::Xpass | Outcome::StrictXpass
        );
        let by_run = Vec::from_iter(attempts.chunk_by(|one, other| run_of(one) == run_of(other)));
        let commit_of = |of_run: &[Attempt]| {
            read.shard_runs[of_run[0].shard_run as usize]
                .commit
                .as_deref()
        };
        let fates = Vec::from_iter(
            by_run
                .iter()
                .map(|of_run| (fate(of_run), commit_of(of_run))),
        );
        let streaks = Streaks::of(&fates);
        let has_trouble = streaks.clean_runs < fates.len();
        let follows = has_trouble.then(|| followed_place(&by_run, read)).flatten();
        // One that has always failed as declared has not changed.
        let is_known = expected && fates.iter().all(|(fate, _)| *fate == Fate::Failed);
        let broken = streaks.broken_from.filter(|_| !is_known);
        let is_broken_in_one_place = follows
            .as_ref()
            .is_some_and(|place| place.here.red == place.here.runs);
        let kind = match streaks.flakes {
            _ if broken.is_some() => Kind::Broken,
            0 => Kind::Steady,
            _ if is_broken_in_one_place => Kind::Broken,
            _ => Kind::Flaky,
        };
        let may_have_broken = fates
            .iter()
            .rev()
            .take(2)
            .all(|(fate, _)| *fate == Fate::Failed);
        let is_worth_quarantine = kind == Kind::Flaky
            && streaks.flakes >= FEWEST_FLAKES_FOR_QUARANTINE
            && follows.is_none()
            && !may_have_broken;
        let quarantine = match streaks.is_clean_long_enough() {
            true => expected.then_some(Advice::Remove),
            false => (is_worth_quarantine && !expected).then_some(Advice::Add),
        };
        let seconds = |attempt: &Attempt| f64::from(attempt.seconds);
        let passes = attempts.iter().filter(|attempt| !has_failed(attempt));
        Some(Self {
            id: test.id,
            lane: test.lane,
            kind,
            runs: fates.len(),
            flakes: streaks.flakes,
            sound_runs: streaks.sound_runs,
            flake_rate: streaks.flake_rate(),
            clean_runs: streaks.clean_runs,
            broken: broken.map(|from| Breakage::from_run(from, &fates)),
            follows,
            expected,
            quarantine,
            cost: Cost::of(
                &Vec::from_iter(passes.map(seconds)),
                &Vec::from_iter(attempts.iter().map(seconds)),
            ),
            points: points(&by_run),
        })
    }

    pub(super) fn worst_first(&self, other: &Self) -> Ordering {
        self.kind
            .cmp(&other.kind)
            .then(other.flake_rate.total_cmp(&self.flake_rate))
            .then_with(|| (&self.lane, &self.id).cmp(&(&other.lane, &other.id)))
    }

    /// Such as `30% of 10 runs`.
    pub fn flake_rate_in_words(&self) -> String {
        if self.sound_runs == 0 {
            return "no sound run".into();
        }
        let percent = self.flake_rate * 100.0;
        let decimals = usize::from(percent > 0.0 && percent < 10.0);
        let runs = text::counted(self.sound_runs, "run");
        format!("{percent:.decimals$}% of {runs}")
    }

    /// What else a person should know of its trouble, a sentence each.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.broken.as_ref().map(Breakage::in_words));
        remarks.extend(self.follows.as_ref().map(Place::in_words));
        if self.expected {
            remarks.push("it is expected to fail".into());
        }
        if self.flakes > 0 && self.clean_runs > 1 {
            remarks.push(format!("clean for the last {} runs", self.clean_runs));
        }
        remarks
    }
}

impl Breakage {
    fn from_run(first: usize, fates: &[(Fate, Option<&str>)]) -> Self {
        let commit_at = |position: usize| fates[position].1.map(str::to_owned);
        Self {
            runs: fates.len() - first,
            commit: commit_at(first),
            last_good_commit: first.checked_sub(1).and_then(commit_at),
            has_passed_before: first > 0,
            passes_on_retry: fates[first..].iter().all(|(fate, _)| *fate == Fate::Mixed),
        }
    }

    fn in_words(&self) -> String {
        let trouble = match self.passes_on_retry {
            true => "has needed a retry, as a polluter's victim does,",
            false => "red",
        };
        let runs = match (self.has_passed_before, self.runs) {
            (_, 1) => "its latest run".into(),
            (true, runs) => format!("its last {runs} runs"),
            (false, runs) => format!("all its {runs} runs"),
        };
        let commits = match (&self.commit, &self.last_good_commit) {
            (Some(bad), Some(good)) if bad == good => {
                format!(
                    ", though it has passed at the same commit {}",
                    short_commit(bad)
                )
            }
            (Some(bad), Some(good)) => {
                format!(
                    ", since {}; it passed at {}",
                    short_commit(bad),
                    short_commit(good)
                )
            }
            (Some(bad), None) => format!(", since {}", short_commit(bad)),
            (None, _) => String::new(),
        };
        format!("{trouble} in {runs}{commits}")
    }
}

/// A file has a result of its own only when it goes wrong outside its tests. In each other run in
/// which its tests have run, it has passed.
fn add_clean_loads(attempts: &mut Vec<Attempt>, read: &Read, lane: &str, id: &str) {
    let Some(loads) = read.loaded_units.get(lane).and_then(|units| units.get(id)) else {
        return;
    };
    let troubled = Vec::from_iter(attempts.iter().map(|attempt| attempt.shard_run));
    let clean = loads
        .iter()
        .filter(|load| troubled.binary_search(load).is_err());
    attempts.extend(clean.map(|&shard_run| Attempt {
        shard_run,
        seconds: 0.0,
        device: 0,
        outcome: Outcome::Pass,
    }));
}

/// Whether its body has gone wrong, whatever was expected of it.
fn has_failed(attempt: &Attempt) -> bool {
    !attempt.outcome.passed() && attempt.outcome != Outcome::StrictXpass
}

fn fate(of_run: &[Attempt]) -> Fate {
    let is_troubled = |attempt: &Attempt| has_failed(attempt) || attempt.outcome == Outcome::Flaky;
    if of_run.iter().all(has_failed) {
        Fate::Failed
    } else if of_run.iter().any(is_troubled) {
        Fate::Mixed
    } else {
        Fate::Passed
    }
}

fn followed_place(by_run: &[&[Attempt]], read: &Read) -> Option<Place> {
    let visits = by_run.iter().map(|of_run| {
        let shard_run = &read.shard_runs[of_run[0].shard_run as usize];
        Visit {
            shard_run,
            device: &shard_run.device_ids[usize::from(of_run[0].device)],
            is_red: fate(&of_run[..1]) != Fate::Passed,
        }
    });
    Place::followed_by(&Vec::from_iter(visits))
}

fn points(by_run: &[&[Attempt]]) -> Vec<Point> {
    let point = |runs: &[&[Attempt]]| {
        let seconds = runs.iter().map(|of_run| of_run[of_run.len() - 1].seconds);
        Point {
            fate: runs
                .iter()
                .map(|of_run| fate(of_run))
                .max()
                .unwrap_or(Fate::Passed),
            seconds: seconds.sum::<f32>() / runs.len() as f32,
        }
    };
    by_run
        .chunks(by_run.len().div_ceil(MOST_POINTS))
        .map(point)
        .collect()
}
