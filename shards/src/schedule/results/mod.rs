//! Records results, and knows what is red.

mod failure_limit;

use std::collections::{HashMap, HashSet};

use shardwatch_reports::record::{Finished, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Subject, UnitId};

use self::failure_limit::FailureLimit;
use super::queue::{BatchId, QueuedUnit, UnitIndex};
use super::settings::{RunPurpose, Settings};
use crate::outbox::Outbox;
use crate::protocol::{Conclusion, Effect, SlotId};
use crate::verdict::{Attempt, Judgement};

pub(super) struct Results<'a> {
    pub failure_limit: FailureLimit,
    session_unit: &'a str,
    fail_fast: bool,
    purpose: RunPurpose,
    /// The results that are red now.
    red: HashSet<ResultKey>,
    /// The results that have counted against `failure_limit`. Each does so once, however many
    /// attempts it takes.
    counted: HashSet<ResultKey>,
    /// Some test is `not-run` for good.
    has_gap: bool,
    /// The units with dependencies that are red, or did not run.
    unsuccessful: HashSet<UnitId>,
    /// The results of tests that no listing has, and whether each is red.
    unlisted: HashMap<ResultKey, bool>,
    /// The overrides and expectations that have applied to some test.
    matched_rules: HashSet<usize>,
}

/// A result's unit, sample and subject.
type ResultKey = (UnitIndex, usize, Subject);

/// An attempt that has been judged.
pub(super) struct Judged {
    pub batch: BatchId,
    pub subject: Subject,
    pub attempt: Attempt,
    pub judgement: Judgement,
}

/// Where a result was had.
pub(super) struct Source {
    pub slot: SlotId,
    pub device: Option<String>,
}

impl Judged {
    fn follows_red(&self) -> bool {
        self.subject.is_test() && self.batch.options.is_retry()
    }

    /// The outcome to record, given the test's earlier attempts.
    pub(super) fn outcome(&self) -> Outcome {
        if self.follows_red() && self.judgement.outcome.passed() {
            Outcome::Flaky
        } else {
            self.judgement.outcome
        }
    }
}

impl<'a> Results<'a> {
    pub(super) fn new(settings: &Settings<'a>) -> Self {
        Self {
            failure_limit: FailureLimit::default(),
            session_unit: settings.session_unit,
            fail_fast: settings.fail_fast,
            purpose: settings.purpose,
            red: HashSet::new(),
            counted: HashSet::new(),
            has_gap: false,
            unsuccessful: HashSet::new(),
            unlisted: HashMap::new(),
            matched_rules: HashSet::new(),
        }
    }

    pub(super) fn has_red(&self) -> bool {
        !self.red.is_empty()
    }

    pub(super) fn allow_green(&self) -> bool {
        !self.has_red() && !self.has_gap
    }

    /// The first of the units that must have succeeded before this one, and has not.
    pub(super) fn unmet_prerequisite<'u>(&self, unit: &'u QueuedUnit) -> Option<&'u UnitId> {
        let mut prerequisites = unit.dependencies()?.prerequisites.iter();
        prerequisites.find(|other| self.unsuccessful.contains(*other))
    }

    /// Several processes may each run a test that no listing has. Its first result counts, and so
    /// does its first red one.
    pub(super) fn admit_unlisted(&mut self, judged: &Judged) -> bool {
        let batch = &judged.batch;
        let key = (batch.index, batch.options.sample, judged.subject.clone());
        let is_red = judged.judgement.outcome.is_red();
        let is_news = self
            .unlisted
            .get(&key)
            .is_none_or(|was_red| is_red && !was_red);
        if is_news {
            self.unlisted.insert(key, is_red);
        }
        is_news
    }

    pub(super) fn record_matched_rules(&mut self, rules: Vec<usize>, outbox: &mut Outbox) {
        for rule in rules {
            if self.matched_rules.insert(rule) {
                outbox.record(Record::Matched { rule });
            }
        }
    }

    /// Records what leaves some test without a result for good.
    pub(super) fn record_gap(&mut self, record: Record, outbox: &mut Outbox) {
        self.has_gap = true;
        outbox.record(record);
    }

    /// Records a result of `unit`. `retrying` says that another attempt will follow.
    pub(super) fn record(
        &mut self,
        judged: Judged,
        unit: &QueuedUnit,
        source: Source,
        retrying: bool,
        outbox: &mut Outbox,
    ) {
        let outcome = judged.outcome();
        // Only a pass clears a red result, so a retry that skips or cannot run leaves it standing.
        let is_in_vain = judged.follows_red() && !outcome.is_red() && outcome != Outcome::Flaky;
        let stays_red = (outcome.is_red() && !retrying) || is_in_vain;
        let index = judged.batch.index;
        let key = (index, judged.batch.options.sample, judged.subject.clone());
        let is_new_failure = stays_red && self.counted.insert(key.clone());
        if outcome.is_red() {
            self.red.insert(key);
        } else if outcome == Outcome::Flaky {
            self.red.remove(&key);
            self.unsuccessful.remove(&unit.id);
        }
        if unit.dependencies().is_some() && !outcome.allows_green() {
            self.unsuccessful.insert(unit.id.clone());
        }
        self.has_gap |= outcome == Outcome::NotRun;
        if unit.is_borrowed && outcome.allows_green() && outcome != Outcome::Flaky {
            return;
        }
        let finished = self.entry(&judged, unit, source, outbox.journal_time());
        let stop_reason = (stays_red && self.fail_fast)
            .then(|| format!("--fail-fast after {}", text::shorten(&finished.id(), 200)));
        outbox.push(Effect::Conclude(Box::new(Conclusion {
            finished,
            attempt: judged.attempt,
            retrying,
        })));
        if let Some(reason) = stop_reason {
            outbox.stop(reason);
        }
        let counts = is_new_failure && self.purpose == RunPurpose::Verdict;
        if counts && let Some(reason) = self.failure_limit.add(index) {
            outbox.halt(reason);
        }
    }

    /// The result as the journal has it. Another shard owns a borrowed unit, so here its result is
    /// one of the whole run.
    fn entry(&self, judged: &Judged, unit: &QueuedUnit, source: Source, at: f64) -> Finished {
        let attempt = &judged.attempt;
        let outcome = judged.outcome();
        let (owner, name) = if unit.is_borrowed {
            (self.session_unit, Some(unit.id.to_string()))
        } else {
            (&*unit.id, judged.subject.name().map(ToString::to_string))
        };
        let has_earlier_work = attempt.before.test_count > 0 || !attempt.before.units.is_empty();
        Finished {
            at,
            slot: source.slot.0,
            name,
            seconds: attempt.seconds,
            sample: judged.batch.options.sample,
            device: source.device,
            ending: attempt.ending(),
            at_shared_end: outcome.is_red() && attempt.went_wrong_at_shared_end(),
            ran_after_others: outcome.is_red() && has_earlier_work,
            ..Finished::of_unit(owner, outcome, &judged.judgement.message)
        }
    }
}
