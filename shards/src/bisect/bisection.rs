//! Runs a bisection from its first trial to its answer.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail};
use shardwatch_reports::record::test_id;
use shardwatch_reports::{Outcome, text};
use shardwatch_watchdog::Host;

use super::options::{Options, Progress};
use super::recorded::{self, Recorded, Wanted};
use super::report::{self, Answer, AnswerFile, AnswerKind, NOT_ENDED, noun};
use super::search::{self, Conclusion, Question};
use super::start;
use super::timeline::{Relation, has_place, is_failure};
use super::trials::{Occurrence, TrialRunner, Trials};
use crate::lane::config::Lane;
use crate::lane::selection::{self, Pick, Tests};
use crate::shell;

/// Bisects, and leaves the report in `bisect.json` however that ends.
pub fn run(
    host: &Host,
    lane: &Lane,
    options: &Options,
    show: &mut dyn FnMut(Progress<'_>),
) -> Result<Answer> {
    let (target, options) = start::take_target(lane, options)?;
    let options = &options;
    let files = start::candidates(host, lane, options)?;
    let mut recorded = Recorded::default();
    if let Some(folder) = options.from.clone() {
        let (unit, test) = target.map(|target| (target.unit, target.test)).unzip();
        let wanted = Wanted {
            lane: lane.name.clone(),
            files: files.iter().cloned().collect(),
            unit,
            test: test.flatten(),
            takes_failures: options.command.is_empty(),
        };
        let named = wanted
            .unit
            .as_ref()
            .map(|unit| test_id(unit, wanted.test.as_deref()));
        let shown = folder.display().to_string();
        recorded = host.interruptible("reading the journal", lane.deadline(host), move || {
            recorded::find(&folder, &wanted)
        })?;
        if let (Some(id), None) = (named, &recorded.occurrence) {
            let what = if options.command.is_empty() {
                "red result"
            } else {
                "hang or crash"
            };
            bail!("{shown} has no {what} for {id}");
        }
    }
    let Recorded {
        occurrence: recorded,
        arguments,
        earlier_run,
    } = recorded;
    if let Some(folder) = earlier_run {
        show(Progress::FromEarlierRun(&folder));
    }
    // A file that was typed, or that has hung before, is a test file whatever it is called.
    let typed: HashSet<_> = options
        .files
        .iter()
        .map(|file| selection::unit_of(lane, &options.folder, file))
        .collect();
    let is_named = |unit: &String| {
        typed.contains(unit)
            || recorded
                .as_ref()
                .is_some_and(|seen| seen.ending.unit == *unit)
    };
    let picks: Vec<_> = files
        .iter()
        .map(|unit| Pick {
            is_named: is_named(unit),
            ..Pick::whole(unit.clone())
        })
        .collect();
    let true_arguments = host.secrets.restore(&arguments);
    let trials = Trials::new(host, lane, options, &picks, &true_arguments, show)?;
    let mut bisection = Bisection {
        file_count: files.len(),
        lane,
        options,
        arguments,
        secrets: &host.secrets,
        folder: AnswerFile::claim(&options.out, &host.secrets)?,
        trials,
        error: None,
        sought: None,
    };
    bisection.save(Answer::new(AnswerKind::Inconclusive, NOT_ENDED))?;
    let report = bisection.conclude(files, recorded)?;
    let report = bisection.save(report)?;
    match bisection.error {
        Some(error) if host.signal().is_none() => Err(error),
        _ => Ok(report),
    }
}

/// A unit, and a test's name in it.
type Test = (String, String);

struct Bisection<'a> {
    /// How many candidates there are.
    file_count: usize,
    lane: &'a Lane,
    options: &'a Options,
    /// For the test framework, as in the run that is replayed.
    /// With a mark in the place of each secret.
    arguments: Vec<String>,
    secrets: &'a text::Secrets,
    folder: AnswerFile,
    trials: Trials<'a>,
    sought: Option<Occurrence>,
    /// What halted the search, if it was trouble of ours.
    error: Option<anyhow::Error>,
}

impl Bisection<'_> {
    fn conclude(&mut self, files: Vec<String>, recorded: Option<Occurrence>) -> Result<Answer> {
        let is_fresh = self.options.from.is_none();
        self.sought = if is_fresh {
            self.trials
                .first(files.iter().cloned().map(Pick::whole).collect())?
        } else {
            recorded
        };
        let Some(sought) = self.sought.clone() else {
            return Ok(match (&self.trials.halted, &self.trials.runner) {
                (Some(why), _) => Answer::new(
                    AnswerKind::Inconclusive,
                    format!("{why} before anything hung or crashed"),
                ),
                _ if !is_fresh => Answer::new(
                    AnswerKind::NotReproduced,
                    "nothing hung or crashed in that run, and no failure can be looked for",
                ),
                _ if self.trials.count < self.options.tries => return self.conclude(files, None),
                (_, TrialRunner::Command(command)) => Answer::new(
                    AnswerKind::NotReproduced,
                    format!(
                        "nothing hung or crashed; the command {}",
                        command.last_ending()
                    ),
                ),
                _ => Answer::new(
                    AnswerKind::NotReproduced,
                    "nothing hung or crashed; files may meet otherwise in each run, so try --from with the red run's report, or --tries",
                ),
            });
        };
        let (files, question) = self.question(files, &sought, is_fresh);
        let named = |set: &[usize]| {
            set.iter()
                .map(|&index| files[index].clone())
                .collect::<Vec<_>>()
        };
        let mut occurrences: HashMap<Vec<usize>, Occurrence> = HashMap::new();
        let mut smallest = usize::MAX;
        let conclusion = search::find_files(&question, &mut |set, stretch, left| {
            let picks = named(set).into_iter().map(Pick::whole).collect();
            let (seen, occurrence) = self.ask(&sought, picks, stretch, left)?;
            if let Some(occurrence) = occurrence
                && set.len() <= smallest
            {
                smallest = set.len();
                occurrences.insert(set.to_vec(), occurrence);
                let so_far =
                    self.with_files(AnswerKind::Inconclusive, NOT_ENDED.into(), named(set));
                self.error = self.save(so_far).err();
            }
            Some(seen)
        });

        let kind = noun(sought.ending.outcome);
        Ok(match conclusion {
            Conclusion::Found(set) => {
                let last = occurrences.get(&set).unwrap_or(&sought);
                let tests = self.narrow(&named(&set), &sought, last);
                self.found(named(&set), tests, &sought, last)
            }
            Conclusion::NeverCameBack => Answer::new(
                AnswerKind::NotReproduced,
                format!("the {kind} did not come back; if it comes only sometimes, raise --tries"),
            ),
            Conclusion::OnlySlow => Answer::new(
                AnswerKind::NotReproduced,
                "given more time the command ended, so it is slow, or hangs only sometimes; raise --timeout or --tries",
            ),
            Conclusion::WhateverTheFiles => Answer::new(
                AnswerKind::Inconclusive,
                format!(
                    "the {kind} comes whatever the files; look at what they share, or at --reset for state on disk"
                ),
            ),
            Conclusion::NoControl(set) => {
                let last = occurrences.get(&set).unwrap_or(&sought);
                self.conclude_within_file(named(&set), &sought, last)
            }
            Conclusion::Halted(best) => {
                let why = self
                    .trials
                    .halted
                    .clone()
                    .or(self.error.as_ref().map(|error| format!("{error:#}")))
                    .unwrap_or_default();
                self.with_files(
                    AnswerKind::Inconclusive,
                    format!("{why}; these files are the smallest set so far"),
                    named(&best.unwrap_or_default()),
                )
            }
        })
    }

    /// With no other file to serve as a control, the file's own tests must.
    fn conclude_within_file(
        &mut self,
        files: Vec<String>,
        sought: &Occurrence,
        last: &Occurrence,
    ) -> Answer {
        let tests = self.narrow(&files, sought, last);
        // A test that fails by itself needs no control, and one of several was fine alone.
        let has_control = is_failure(&sought.ending)
            || tests.len() > 1
            || (tests.len() == 1 && self.is_another_test_fine(&tests[0], sought, last));
        if has_control {
            return self.found(files, tests, sought, last);
        }
        let kind = noun(sought.ending.outcome);
        let reason = format!(
            "the {kind} comes back, but there is no other file or test to serve as a control"
        );
        self.with_files(AnswerKind::Inconclusive, reason, files)
    }

    fn is_another_test_fine(
        &mut self,
        suspect: &Test,
        sought: &Occurrence,
        last: &Occurrence,
    ) -> bool {
        let Some((unit, name)) = last.timeline.tests.iter().find(|test| *test != suspect) else {
            return false;
        };
        let pick = Pick {
            tests: Tests::Exactly([name.as_str().into()].into_iter().collect()),
            ..Pick::whole(unit.clone())
        };
        let answer = self.ask(sought, vec![pick], 1, 0);
        answer.is_some_and(|(seen, _)| seen == search::Seen::Clean)
    }

    /// The files in run order, and the search's view of them.
    fn question(
        &self,
        given: Vec<String>,
        sought: &Occurrence,
        is_fresh: bool,
    ) -> (Vec<String>, Question) {
        let Occurrence {
            ending, timeline, ..
        } = sought;
        // A command is handed every file at once, while a lane had only reached some.
        let (files, involved) = match self.trials.runner {
            TrialRunner::Command(_) => (given.clone(), given.len()),
            TrialRunner::Lane(_) => {
                let known: BTreeSet<_> = given.iter().collect();
                let mut files = timeline.units();
                files.retain(|unit| known.contains(unit));
                let reached = files.len();
                let is_unreached = |unit: &&String| timeline.recorded(unit).is_none();
                files.extend(given.iter().filter(is_unreached).cloned());
                (files, reached)
            }
        };
        let within = |closest| {
            (0..involved)
                .filter(|&index| timeline.relation(&files[index], ending) <= closest)
                .collect()
        };
        let suspect = files
            .iter()
            .position(|file| has_place(ending) && *file == ending.unit);
        let relations = [
            Relation::SameProcess,
            Relation::StillBeside,
            Relation::Apart,
        ];
        let mut tiers = Vec::from(relations.map(within));
        // A line may load every file before its first test.
        if self.lane.line.is_some() && involved < files.len() {
            tiers.push((0..files.len()).collect());
        }
        let question = Question {
            suspect,
            tiers,
            known_to_reproduce: is_fresh.then(|| (0..involved).collect()),
            others: if is_failure(ending) {
                Vec::new()
            } else {
                (0..files.len()).collect()
            },
            is_black_box: ending.outcome == Outcome::Hang && ending.unit.is_empty(),
            tries: self.options.tries,
        };
        (files, question)
    }

    fn ask(
        &mut self,
        sought: &Occurrence,
        picks: Vec<Pick>,
        stretch: u32,
        left: usize,
    ) -> Option<(search::Seen, Option<Occurrence>)> {
        if self.error.is_some() {
            return None;
        }
        let answer = self.trials.again(sought, picks, stretch, left);
        let answer = answer.map_err(|error| self.error = Some(error)).ok();
        answer.filter(|_| self.trials.halted.is_none())
    }

    /// `last` is how the smallest set ended.
    fn found(
        &self,
        files: Vec<String>,
        tests: Vec<Test>,
        sought: &Occurrence,
        last: &Occurrence,
    ) -> Answer {
        let ending = &sought.ending;
        let kind = noun(ending.outcome);
        let side_by_side = files
            .iter()
            .any(|file| last.timeline.relation(file, &last.ending).is_beside());
        let victim = Some(&ending.unit).filter(|unit| has_place(ending) && files.contains(unit));
        let polluter = files
            .iter()
            .find(|file| !side_by_side && Some(*file) != victim);
        let culprit = polluter.or(victim).unwrap_or(&files[0]).clone();
        let reason = match victim {
            _ if files.len() == 1 && (is_failure(ending) || self.file_count == 1) => {
                match tests.len() {
                    0 | 1 => format!("the {kind} in {} comes with nothing before it", ending.id()),
                    count => format!(
                        "the {kind} in {} needs {} of its file",
                        ending.id(),
                        text::counted(count - 1, "other test")
                    ),
                }
            }
            _ if files.len() == 1 => {
                format!("{culprit} is enough for the {kind}, and another file alone is fine")
            }
            _ if side_by_side => format!("the {kind} needs these files running side by side"),
            Some(victim) if files.len() == 2 => {
                format!("the {kind} in {victim} needs {culprit} as well; each is fine alone")
            }
            _ => format!(
                "the {kind} needs these {} together; without any one, it does not come",
                text::counted(files.len(), "file")
            ),
        };
        let ids = tests.iter().map(|(unit, name)| test_id(unit, Some(name)));
        let ids = Vec::from_iter(ids);
        let quarantine = report::quarantine(self.lane, &files, &ids, &culprit, ending);
        let mut report = self.with_files(AnswerKind::Found, reason, files);
        report.culprit = Some(culprit);
        report.tests = ids;
        report.quarantine = Some(quarantine);
        if let TrialRunner::Lane(_) = &self.trials.runner {
            if side_by_side {
                report.reproduce = Some(self.reproduce(&report.files, report.files.len()));
            } else if report.files.len() == 1 && !tests.is_empty() {
                let named = tests.iter().map(|(unit, name)| (unit, Some(name.as_str())));
                report.reproduce = Some(self.lane_command(named, 1));
            }
        }
        report
    }

    /// The tests that are needed, of those that had started. If that cannot be told, the one in
    /// which the ending came.
    fn narrow(&mut self, files: &[String], sought: &Occurrence, last: &Occurrence) -> Vec<Test> {
        let tests = &last.timeline.tests;
        let ending = &sought.ending;
        let suspect = tests
            .iter()
            .position(|(unit, name)| *unit == ending.unit && Some(name) == ending.name.as_ref());
        let picks = |set: &[usize]| {
            let names = |file| {
                set.iter()
                    .map(|&index| &tests[index])
                    .filter(|(unit, _)| unit == file)
                    .map(|(_, name)| name.as_str().into())
                    .collect()
            };
            files
                .iter()
                .map(|file| Pick {
                    tests: Tests::Exactly(names(file)),
                    ..Pick::whole(file.clone())
                })
                .collect()
        };
        let tries = self.options.tries;
        let mut oracle =
            |set: &[usize], stretch, left| Some(self.ask(sought, picks(set), stretch, left)?.0);
        let can_tell = suspect.is_some() || ending.name.is_none();
        match can_tell
            .then(|| search::find_tests((0..tests.len()).collect(), suspect, tries, &mut oracle))
            .flatten()
        {
            Some(set) => set.into_iter().map(|index| tests[index].clone()).collect(),
            None => Vec::from_iter(ending.name.clone().map(|name| (ending.unit.clone(), name))),
        }
    }

    fn with_files(&self, verdict: AnswerKind, reason: String, files: Vec<String>) -> Answer {
        Answer {
            reproduce: (!files.is_empty()).then(|| self.reproduce(&files, 1)),
            files,
            ..Answer::new(verdict, reason)
        }
    }

    fn reproduce(&self, files: &[String], jobs: usize) -> String {
        if let TrialRunner::Command(command) = &self.trials.runner {
            let mut variables = self.lane.suite.env.clone();
            for (_, value) in &mut variables {
                *value = self.secrets.mark_variables(value);
            }
            let words = self.secrets.mark_words(&command.words(files));
            return text::shell_command_with(&variables, words);
        }
        self.lane_command(files.iter().map(|file| (file, None)), jobs)
    }

    /// The command that runs these units of the lane, or one test of each.
    fn lane_command<'t>(
        &self,
        named: impl Iterator<Item = (&'t String, Option<&'t str>)>,
        jobs: usize,
    ) -> String {
        let lane = self.lane;
        let options = self.options;
        let flags = ["--jobs".into(), jobs.to_string()].into_iter();
        let flags = flags.filter(|_| !lane.is_followed());
        let argument =
            |(unit, name): (&String, _)| shell::test_argument(lane, &options.folder, unit, name);
        let units = flags.chain(named.map(argument));
        shell::ci_line(&options.program, lane, units, &self.arguments)
    }

    fn save(&self, mut report: Answer) -> Result<Answer> {
        report.trials = self.trials.count;
        report.ending = self
            .sought
            .as_ref()
            .map(|sought| report::Ending::of(&sought.ending, &sought.brief, self.secrets));
        report.save(&self.folder)?;
        Ok(report)
    }
}
