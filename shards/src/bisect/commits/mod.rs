//! Finds the commit that brought a red result or a slowdown.

mod measure;
mod relocation;
mod symptom;
mod work_tree;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shardwatch_reports::compare::is_slower;
use shardwatch_reports::record::{is_session, test_id};
use shardwatch_reports::{Counts, journal, results, text};
use shardwatch_watchdog::Host;
use shardwatch_watchdog::clock::Instant;

use self::measure::{Measurement, Tester};
use self::symptom::{Finding, Mark, NO_SUCH_TEST, Symptom};
use self::work_tree::WorkTree;
use super::options::{CommitOptions, Options, Progress};
use super::report::{Answer, AnswerFile, AnswerKind, Ending, NOT_ENDED};
use super::trials::budget;
use crate::lane::config::Lane;
use crate::lane::selection;

/// The fewest samples of a test's time at each commit.
const SAMPLES: usize = 5;
/// How often the answer must be red again, and each parent not. A test that is red by chance, at
/// whatever rate, gets through both about once in a hundred times.
const LOOKS_AT_THE_ANSWER: usize = 2;
const LOOKS_AT_A_PARENT: usize = 6;

/// Bisects from `--good` to `HEAD`, and leaves the report in `bisect.json` however that ends.
pub fn run_over_commits(
    host: &Host,
    lane: &Lane,
    options: &Options,
    commits: &CommitOptions,
    show: &mut dyn FnMut(Progress<'_>),
) -> Result<Answer> {
    host.check()?;
    let limit = lane.suite.build_timeout;
    let tree = host.block_on(WorkTree::create(host, lane.root(), limit, &host.cancelled))?;
    let good = host.block_on(tree.resolve(&commits.good))?;
    let bad = host.block_on(tree.resolve("HEAD"))?;
    ensure!(
        good != bad,
        "--good {} is the commit that is checked out",
        commits.good
    );
    host.block_on(tree.check_out(&bad))?;
    let tester = tester(host, lane, options, commits, &tree)?;
    let folder = AnswerFile::claim(&options.out, &host.secrets)?;
    Answer::new(AnswerKind::Inconclusive, NOT_ENDED).save(&folder)?;
    let mut search = Search {
        host,
        tree,
        tester,
        slower: commits.slower,
        repeat: options.tries.max(if commits.slower { SAMPLES } else { 1 }),
        builds_from_nothing: false,
        test_is_new: false,
        answer: Answer::new(AnswerKind::Inconclusive, ""),
        show,
    };
    let searched = search.run(&good, &bad);
    let mut answer = search.answer;
    let interruption = interruption(&search.tester);
    (answer.verdict, answer.reason) = match (&searched, &interruption) {
        (Ok(conclusion), _) => conclusion.clone(),
        (Err(_), Some(reason)) => (AnswerKind::Inconclusive, reason.clone()),
        (Err(error), None) => (AnswerKind::Inconclusive, format!("{error:#}")),
    };
    answer.save(&folder)?;
    if interruption.is_none() {
        searched?;
    }
    Ok(answer)
}

/// The lane as it is configured now, in the bisection's own work tree.
fn tester<'a>(
    host: &'a Host,
    lane: &Lane,
    options: &'a Options,
    commits: &'a CommitOptions,
    tree: &WorkTree<'_>,
) -> Result<Tester<'a>> {
    let mut tests = Vec::new();
    for word in &options.files {
        let (path, test) = selection::split(lane, &options.folder, word);
        let unit = selection::unit_of(lane, &options.folder, path);
        tests.push(test_id(&unit, test));
    }
    let mut arguments = Vec::new();
    if let Some(reports) = options.from.clone() {
        let read = move || {
            Ok((
                results::load(&reports)?,
                journal::Reader::open(&reports)?.split().0,
            ))
        };
        let (results, start) =
            host.interruptible("reading the journal", lane.deadline(host), read)?;
        arguments = relocation::words(&host.secrets.restore(&start.arguments), tree);
        if tests.is_empty() && !commits.slower && !lane.is_one_command() {
            let red = results
                .tests
                .iter()
                .filter(|test| test.outcome.is_red() && !is_session(&test.unit));
            tests.extend(red.map(|test| test.id.to_string()));
        }
    }
    let mut lane = relocation::relocate(lane, tree)?;
    lane.rules.forbid_retries();
    // Typed tests run in their order, and none is timed beside another.
    if !tests.is_empty() || commits.slower {
        lane.workers.jobs = Some(1);
    }
    let in_the_clone = |line| relocation::shell_line(line, tree);
    Ok(Tester {
        host,
        folder: lane.root().to_owned(),
        lane,
        tests,
        arguments,
        build: commits.build.as_deref().map(in_the_clone),
        reset: options.reset.as_deref().map(in_the_clone),
        deadline: budget(options),
    })
}

/// Why the search must end, if that is no commit's doing.
fn interruption(tester: &Tester<'_>) -> Option<String> {
    let is_spent = Instant::now() >= tester.deadline.at;
    let reason = tester
        .host
        .cancelled
        .get()
        .or(is_spent.then(|| tester.deadline.reason.clone()))?;
    Some(reason.text)
}

struct Search<'a> {
    host: &'a Host,
    tree: WorkTree<'a>,
    tester: Tester<'a>,
    slower: bool,
    repeat: usize,
    /// What one commit's build leaves has been seen to mislead at another.
    builds_from_nothing: bool,
    /// The answer's parent has no such test.
    test_is_new: bool,
    /// All but the verdict and its reason.
    answer: Answer,
    show: &'a mut dyn FnMut(Progress<'_>),
}

impl Search<'_> {
    fn run(&mut self, good: &str, bad: &str) -> Result<(AnswerKind, String)> {
        let at_bad = self.measure_end(bad, true);
        let at_bad = at_bad
            .context("in a fresh clone of HEAD, with only what git tracks and --build makes")?;
        if !self.slower && at_bad.briefs.is_empty() {
            return Ok((AnswerKind::NotReproduced, "nothing is red at HEAD, without your uncommitted changes; if it comes only sometimes, raise --tries".into()));
        }
        self.tester.lane.timeouts.evidence = Duration::ZERO;
        let cannot_run = "the tests cannot run at --good";
        let mut at_good = self.measure_end(good, false).context(cannot_run)?;
        if !self.slower && self.tester.build.is_some() && Symptom::red(&at_good, &at_bad).is_none()
        {
            self.builds_from_nothing = true;
            at_good = self.measure_end(good, false).context(cannot_run)?;
        }
        let symptom = match (
            self.slower,
            Symptom::red(&at_good, &at_bad),
            Symptom::slowdown(&at_good, &at_bad),
        ) {
            (false, Some(symptom), _) | (true, _, Some(symptom)) => symptom,
            (true, ..) => {
                return Ok((
                    AnswerKind::NotReproduced,
                    "no test that passes at both is slower at HEAD than at --good".into(),
                ));
            }
            (false, ..) => {
                let reason = "it is red at --good too; choose an older commit, or see whether the tests use code from outside the clone, as with an editable install or an absolute path";
                return Ok((AnswerKind::Inconclusive, reason.into()));
            }
        };
        self.note_symptom(&symptom, &at_bad);
        let what = symptom.describe();
        let finding = symptom.at(&at_good);
        if finding.mark == Mark::Skip {
            let why = finding.why;
            let reason = format!("--good does not show that {what} was not there: {why}");
            return Ok((AnswerKind::Inconclusive, reason));
        }
        self.narrow(&symptom, good, bad)?;
        let [commit] = &self.answer.commits.clone()[..] else {
            let count = self.answer.commits.len();
            return Ok((
                AnswerKind::Inconclusive,
                format!(
                    "one of {count} commits brought {what}, and those between could not be tested"
                ),
            ));
        };
        let title = self.host.block_on(self.tree.title(commit))?;
        if let Some(doubt) = self.doubt(&symptom, commit)? {
            return Ok((
                AnswerKind::Inconclusive,
                format!("{what} led to {title}, but {doubt}; raise --tries"),
            ));
        }
        self.answer.commit = self.answer.commits.pop();
        let caveat = if self.test_is_new {
            ", or only the test: its parent has none of that name"
        } else {
            ""
        };
        Ok((AnswerKind::Found, format!("{title} brought {what}{caveat}")))
    }

    fn note_symptom(&mut self, symptom: &Symptom, at_bad: &Measurement) {
        let test = symptom.test();
        self.answer.files = vec![test.unit.clone()];
        self.answer.tests = vec![test.id()];
        if let Symptom::Red(red) = symptom {
            let brief = &at_bad.briefs[&red.id()];
            self.answer.ending = Some(Ending::of(red, brief, &self.host.secrets));
        }
    }

    /// Leaves the commits that may be the first bad one in the answer.
    fn narrow(&mut self, symptom: &Symptom, good: &str, bad: &str) -> Result<()> {
        let mut marked = HashSet::from([good.to_owned(), bad.to_owned(), String::new()]);
        let mut next = self.host.block_on(self.tree.start(bad, good))?;
        loop {
            self.answer.commits = self.host.block_on(self.tree.suspects())?;
            if !marked.insert(next.clone()) {
                return Ok(());
            }
            let finding = self.try_commit(symptom, &next, self.repeat)?;
            next = self
                .host
                .block_on(self.tree.mark(&next, finding.mark.word()))?;
        }
    }

    /// Tries the commit and its parents afresh, and says what speaks against it.
    fn doubt(&mut self, symptom: &Symptom, commit: &str) -> Result<Option<String>> {
        let mut own = self.try_commit(symptom, commit, self.repeat)?;
        for _ in 1..LOOKS_AT_THE_ANSWER {
            if own.mark == Mark::Bad && !self.slower {
                own = self.try_commit(symptom, commit, self.repeat)?;
            }
        }
        if own.mark != Mark::Bad {
            return Ok(Some(format!("another look there gave {}", own.why)));
        }
        let looks = if self.slower { 1 } else { LOOKS_AT_A_PARENT };
        for parent in self.host.block_on(self.tree.parents(commit))? {
            let before = self.try_commit(symptom, &parent, self.repeat * looks)?;
            if before.mark != Mark::Good
                || (self.slower && !is_slower(&before.seconds, &own.seconds))
            {
                return Ok(Some(format!(
                    "its parent gave {} against its {}",
                    before.why, own.why
                )));
            }
            self.test_is_new |= before.why == NO_SUCH_TEST;
        }
        Ok(None)
    }

    fn check_out(&self, commit: &str) -> Result<()> {
        self.host.block_on(self.tree.check_out(commit))?;
        if self.builds_from_nothing {
            self.host.block_on(self.tree.clean())?;
        }
        Ok(())
    }

    /// The tests at one end of the range, where they must be able to run.
    fn measure_end(&mut self, commit: &str, is_head: bool) -> Result<Measurement> {
        let began = Instant::now();
        self.check_out(commit)?;
        self.tester.build()?;
        let measurement = self.tester.measure(self.repeat, is_head, &|_| false)?;
        let mut counts = Counts::default();
        for result in measurement.samples.values().flatten() {
            counts.add(result.outcome);
        }
        self.tell(commit, &counts.to_string(), began)?;
        Ok(measurement)
    }

    fn try_commit(&mut self, symptom: &Symptom, commit: &str, repeat: usize) -> Result<Finding> {
        let began = Instant::now();
        self.check_out(commit)?;
        let measured = self.tester.build().and_then(|()| {
            self.tester
                .measure(repeat, false, &|result| symptom.is_shown_by(result))
        });
        let finding = match measured {
            Ok(measurement) => symptom.at(&measurement),
            Err(error) if interruption(&self.tester).is_some() => return Err(error),
            Err(error) => Finding::new(Mark::Skip, text::single_spaced(&format!("{error:#}"))),
        };
        let result = format!("{}, {}", finding.mark.word(), finding.why);
        self.tell(commit, &result, began)?;
        Ok(finding)
    }

    fn tell(&mut self, commit: &str, result: &str, began: Instant) -> Result<()> {
        self.answer.trials += 1;
        let title = self.host.block_on(self.tree.title(commit))?;
        (self.show)(Progress::Commit {
            number: self.answer.trials,
            title: &title,
            result,
            seconds: began.elapsed().as_secs_f64(),
        });
        Ok(())
    }
}
