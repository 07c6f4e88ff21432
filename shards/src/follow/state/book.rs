//! Judges a followed line's attempts, records them, and knows what is red.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use shardwatch_reports::record::{Finished, NoteKind, Record, test_id};
use shardwatch_reports::{Name, Outcome, text};
use shardwatch_runners::{Report, Ruling, Status, TestName, UnitId, sanitizers};

use crate::follow::settings::Settings;
use crate::lane::config::{Lane, TestRules};
use crate::outbox::Outbox;
use crate::protocol::{Conclusion, Effect};
use crate::timeouts::FaultPacing;
use crate::verdict::{self, Attempt, Judgement};

pub(in crate::follow) struct Book<'a> {
    pub lane: &'a Lane,
    pub settings: Settings<'a>,
    pub outbox: Outbox,
    pub pacing: FaultPacing,
    /// By unit: the tests that the journal has been told of.
    collected: HashMap<UnitId, IndexSet<TestName>>,
    /// How often each test has been run anew. A line may run one test several times, and the gravest
    /// of those samples is its outcome.
    samples: HashMap<Key, usize>,
    red: HashSet<(Key, usize)>,
    matched_rules: HashSet<usize>,
    has_results: bool,
}

/// A test or, with no name, what lies outside a unit's tests.
type Key = (UnitId, Option<TestName>);

/// Where a result belongs.
#[derive(Clone)]
pub(in crate::follow) struct Entry {
    pub unit: UnitId,
    pub name: Option<TestName>,
    pub markers: Vec<String>,
    pub sample: usize,
    pub slot: usize,
    /// Its harness runs it although it is not wanted, or not any more, as for a fixture.
    pub is_borrowed: bool,
    /// Its harness has a retry of its own left for it.
    pub may_be_retried: bool,
}

impl Entry {
    pub(in crate::follow) fn of_unit(unit: impl Into<UnitId>, slot: usize) -> Self {
        Self {
            unit: unit.into(),
            name: None,
            markers: Vec::new(),
            sample: 0,
            slot,
            is_borrowed: false,
            may_be_retried: false,
        }
    }

    fn key(&self) -> Key {
        (self.unit.clone(), self.name.clone())
    }
}

impl<'a> Book<'a> {
    pub(in crate::follow) fn new(lane: &'a Lane, settings: Settings<'a>) -> Self {
        Self {
            lane,
            outbox: Outbox::new(settings.origin),
            settings,
            pacing: FaultPacing::default(),
            collected: HashMap::new(),
            samples: HashMap::new(),
            red: HashSet::new(),
            matched_rules: HashSet::new(),
            has_results: false,
        }
    }

    pub(in crate::follow) fn has_red(&self) -> bool {
        !self.red.is_empty()
    }

    pub(in crate::follow) fn has_results(&self) -> bool {
        self.has_results
    }

    pub(in crate::follow) fn rules_for(&self, entry: &Entry) -> TestRules<'a> {
        self.lane
            .rules
            .for_test(&entry.unit, entry.name.as_ref(), &entry.markers)
    }

    pub(in crate::follow) fn record_matched_rules(&mut self, entry: &Entry) {
        for rule in self.rules_for(entry).matched {
            if self.matched_rules.insert(rule) {
                self.outbox.record(Record::Matched { rule });
            }
        }
    }

    /// Adds to the unit's tests. A single one needs no record, since its start names it.
    pub(in crate::follow) fn collect(
        &mut self,
        unit: &UnitId,
        tests: Vec<TestName>,
        module: Option<String>,
    ) {
        let is_known = self.collected.contains_key(unit);
        let all = self.collected.entry(unit.clone()).or_default();
        let count_before = all.len();
        all.extend(tests);
        if !is_known || all.len() > count_before + 1 {
            self.outbox.record(Record::Collected {
                unit: unit.to_string(),
                tests: all.iter().map(Name::from).collect(),
                module: module.filter(|module| !module.is_empty() && **module != **unit),
            });
        }
    }

    /// Makes `entry` that of a new run of its test.
    pub(in crate::follow) fn take_sample(&mut self, entry: &mut Entry) {
        let count = self.samples.entry(entry.key()).or_default();
        entry.sample = *count;
        *count += 1;
    }

    pub(in crate::follow) fn judge(&self, entry: &Entry, attempt: &Attempt) -> Judgement {
        verdict::judge(attempt, &self.rules_for(entry).expect, &self.lane.rules)
    }

    /// Records an attempt, and returns what its harness is to make of it. If it is `retrying`,
    /// another will follow.
    pub(in crate::follow) fn record(
        &mut self,
        entry: &Entry,
        attempt: Attempt,
        judgement: &Judgement,
        retrying: bool,
    ) -> Ruling {
        let key = (entry.key(), entry.sample);
        let follows_red = self.red.contains(&key);
        let mut outcome = judgement.outcome;
        if outcome.is_red() {
            self.red.insert(key.clone());
        } else if follows_red && outcome.passed() {
            outcome = Outcome::Flaky;
            self.red.remove(&key);
        }
        self.has_results = true;
        if judgement.happened == Outcome::DeviceFault {
            self.pacing.take_fault(self.outbox.now());
        }
        let has_earlier_work = attempt.before.test_count > 0 || !attempt.before.units.is_empty();
        let finished = Finished {
            at: self.outbox.journal_time(),
            slot: entry.slot,
            name: entry.name.as_ref().map(ToString::to_string),
            seconds: attempt.seconds,
            sample: entry.sample,
            ending: attempt.ending(),
            at_shared_end: outcome.is_red() && attempt.went_wrong_at_shared_end(),
            ran_after_others: outcome.is_red() && has_earlier_work,
            ..Finished::of_unit(&entry.unit, outcome, &judgement.message)
        };
        if outcome.passed()
            && let Some(finding) = sanitizers::find(&attempt.output)
        {
            let text = format!(
                "{} did not fail for it, but had {}",
                finished.id(),
                finding.headline
            );
            self.outbox.note(NoteKind::Sanitizer, text);
        }
        let has_further_attempt = retrying || (entry.may_be_retried && outcome.is_red());
        let stays_red = self.red.contains(&key) && !has_further_attempt;
        let stop_reason = (stays_red && self.settings.fail_fast)
            .then(|| format!("--fail-fast after {}", text::shorten(&finished.id(), 200)));
        let was_lost = attempt.trouble.is_some() && attempt.report.status == Status::NotRun;
        self.outbox.push(Effect::Conclude(Box::new(Conclusion {
            finished,
            attempt,
            retrying: has_further_attempt,
        })));
        if let Some(reason) = stop_reason {
            self.outbox.stop(reason);
        }
        Ruling {
            was_lost,
            ..ruling(judgement, retrying)
        }
    }

    /// A borrowed test counts only once it has been red, and then as a part of the session.
    pub(in crate::follow) fn record_borrowed(
        &mut self,
        entry: &Entry,
        attempt: Attempt,
        judgement: &Judgement,
    ) -> Ruling {
        let entry = Entry {
            name: Some(test_id(&entry.unit, entry.name.as_deref()).into()),
            ..Entry::of_unit(self.settings.session_unit, entry.slot)
        };
        if judgement.outcome.is_red() || self.red.contains(&(entry.key(), entry.sample)) {
            return self.record(&entry, attempt, judgement, false);
        }
        ruling(judgement, false)
    }

    /// Records a result that no process has given.
    pub(in crate::follow) fn record_status(
        &mut self,
        entry: &Entry,
        status: Status,
        reason: String,
    ) -> Ruling {
        let attempt = Attempt::of(Report::with_status(status, reason), String::new(), 0.0);
        let judgement = self.judge(entry, &attempt);
        Ruling {
            was_lost: true,
            ..self.record(entry, attempt, &judgement, false)
        }
    }

    /// Records what has gone wrong outside every unit. No rule of the lane's excuses that.
    pub(in crate::follow) fn record_for_session(&mut self, attempt: Attempt) {
        let judgement = verdict::judge(&attempt, &[], &self.lane.rules.without_classification());
        let entry = Entry::of_unit(self.settings.session_unit, 0);
        self.record(&entry, attempt, &judgement, false);
    }

    /// Gives the session a result if one of the lane's rules condemns this output of no test's.
    pub(in crate::follow) fn judge_output_outside(&mut self, output: &str) {
        if verdict::condemns(output, &self.lane.rules) {
            let attempt = Attempt::of(Report::with_status(Status::Passed, ""), output.into(), 0.0);
            let judgement = verdict::judge(&attempt, &[], &self.lane.rules);
            let entry = Entry::of_unit(self.settings.session_unit, 0);
            self.record(&entry, attempt, &judgement, false);
        }
    }
}

/// A failure that is to be retried is none yet, so the harness's status still shows any other.
pub(in crate::follow) fn ruling(judgement: &Judgement, retrying: bool) -> Ruling {
    let Judgement {
        outcome, message, ..
    } = judgement;
    Ruling {
        outcome: if retrying { Outcome::Xfail } else { *outcome },
        message: if retrying {
            format!("to be retried: {message}")
        } else {
            message.clone()
        },
        is_bad: !retrying && !outcome.allows_green(),
        is_retried: retrying,
        was_lost: false,
        must_leave: false,
        pause: 0.0,
    }
}
