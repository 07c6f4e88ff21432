//! Tells a test's flakes from its breakages, by whether chance explains each streak of bad runs.

use std::collections::HashSet;
use std::ops::Range;

/// What is less likely than this is not put down to chance.
pub(super) const CHANCE: f64 = 0.05;
/// A test that needs its retry in so many runs on end may fail every first attempt.
const FEWEST_RETRIED_RUNS_OF_A_BREAKAGE: usize = 3;
const FEWEST_CLEAN_RUNS: usize = 10;

/// How a test has fared in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Passed,
    /// It has both failed and passed.
    Mixed,
    Failed,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Streaks {
    /// The runs with a flake, and the runs outside any breakage.
    pub flakes: usize,
    pub sound_runs: usize,
    /// Where the breakage begins that lasts to the latest run, if there is one.
    pub broken_from: Option<usize>,
    /// How many runs on end have passed, up to the latest.
    pub clean_runs: usize,
}

impl Streaks {
    /// `runs` are the test's, the earliest first, each with its commit.
    pub(super) fn of(runs: &[(Fate, Option<&str>)]) -> Self {
        let passes = runs.iter().filter(|(fate, _)| *fate == Fate::Passed);
        let bad_runs = runs.len() - passes.clone().count();
        let good_commits: HashSet<_> = match bad_runs {
            0 => HashSet::new(),
            _ => passes.map(|(_, commit)| *commit).collect(),
        };
        let mut found = Self {
            sound_runs: runs.len(),
            clean_runs: runs.len(),
            ..Self::default()
        };
        for streak in bad_streaks(runs) {
            let length = streak.len();
            let is_latest = streak.end == runs.len();
            found.clean_runs = runs.len() - streak.end;
            let own = &runs[streak.clone()];
            let other_rate = (bad_runs - length) as f64 / (runs.len() - length).max(1) as f64;
            let chance_here = other_rate.powi(length as i32);
            let has_passed_there = own.iter().any(|(_, commit)| good_commits.contains(commit));
            let is_breakage = if own.iter().any(|(fate, _)| *fate == Fate::Mixed)
                && length < FEWEST_RETRIED_RUNS_OF_A_BREAKAGE
            {
                false
            } else if is_latest {
                let is_first_trouble = chance_here == 0.0 && !has_passed_there;
                is_first_trouble || (length > 1 && chance_here < CHANCE)
            } else {
                // An earlier streak could have come anywhere.
                !has_passed_there && chance_here * (runs.len() as f64) < CHANCE
            };
            if is_breakage {
                found.sound_runs -= length;
                found.broken_from = is_latest.then_some(streak.start);
            } else {
                found.flakes += length;
            }
        }
        found
    }

    pub(super) fn flake_rate(&self) -> f64 {
        self.flakes as f64 / self.sound_runs.max(1) as f64
    }

    /// Whether a test that flaked as before would hardly have passed so many runs on end.
    pub(super) fn is_clean_long_enough(&self) -> bool {
        let runs_before = self.sound_runs - self.clean_runs;
        let former_rate = self.flakes as f64 / runs_before.max(1) as f64;
        let chance = (1.0 - former_rate).powi(self.clean_runs as i32);
        self.clean_runs >= FEWEST_CLEAN_RUNS && (self.flakes == 0 || chance < CHANCE)
    }
}

fn bad_streaks(runs: &[(Fate, Option<&str>)]) -> Vec<Range<usize>> {
    let mut streaks: Vec<Range<usize>> = Vec::new();
    for (position, (fate, _)) in runs.iter().enumerate() {
        match streaks.last_mut() {
            _ if *fate == Fate::Passed => {}
            Some(streak) if streak.end == position => streak.end += 1,
            _ => streaks.push(position..position + 1),
        }
    }
    streaks
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each run: `.` passed, `r` needed a retry and `F` failed.
    fn streaks(letters: &str, has_new_commits: bool) -> Streaks {
        let commit = |position: usize| has_new_commits.then(|| &letters[position..]);
        let runs = letters
            .char_indices()
            .map(|(position, letter)| match letter {
                '.' => (Fate::Passed, commit(position)),
                'r' => (Fate::Mixed, commit(position)),
                _ => (Fate::Failed, commit(position)),
            });
        Streaks::of(&Vec::from_iter(runs))
    }

    #[test]
    fn flakes_and_breakages() {
        for (letters, has_new_commits, flakes, broken_from) in [
            ("..........", true, 0, None),
            ("..F..F..F.", true, 3, None),
            ("..F..F...F", true, 3, None),
            (".......FFF", true, 0, Some(7)),
            (".........F", true, 0, Some(9)),
            (".........F", false, 1, None),
            (".......FFF", false, 0, Some(7)),
            (".........r", true, 1, None),
            ("FFFF", true, 0, Some(0)),
            ("...FFF....", true, 0, None),
            ("...FFF....", false, 3, None),
            ("....F.....", true, 0, None),
            ("....F.....", false, 1, None),
            (".F...F..F...FFFF", true, 3, Some(12)),
            (".....rrrrr", true, 0, Some(5)),
            (".rr.r.rr.rrr", true, 8, None),
            ("...FFFFFF.........FFFFFF......", true, 0, None),
        ] {
            let found = streaks(letters, has_new_commits);
            assert_eq!(
                (found.flakes, found.broken_from),
                (flakes, broken_from),
                "{letters}"
            );
        }
    }

    #[test]
    fn a_rare_flake_needs_more_clean_runs() {
        let rare = format!("{0}r{0}r", ".".repeat(19));
        for (before, clean, is_enough) in [
            ("r.r.r", 9, false),
            ("r.r.r", 10, true),
            ("FFFFF", 10, true),
            (&*rare, 30, false),
            (&*rare, 60, true),
        ] {
            let found = streaks(&format!("{before}{}", ".".repeat(clean)), true);
            assert_eq!(found.is_clean_long_enough(), is_enough, "{before} {clean}");
        }
    }
}
