//! One run of a harness: its tests, and the rounds that it takes to get through them.
//!
//! A round lasts from a leader's start to its end. Another follows only a round that has brought a
//! new result, and the plan cannot grow after the first, so there are only so many.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use shardwatch_reports::text;
use shardwatch_runners::{Closing, Joining, Listing, Ruling, Status, TestName, Treatment, UnitId};
use shardwatch_watchdog::ProcessId;
use shardwatch_watchdog::clock::Instant;

use super::book::{Book, Entry};
use crate::timeouts::SetUpFailures;
use crate::verdict::{Attempt, Judgement};

#[derive(Default)]
pub(super) struct Harness {
    tests: Vec<PlannedTest>,
    /// How many of them were planned before anything was lost.
    first_plan: Option<usize>,
    pub round: Round,
    round_number: usize,
    pub set_up_failures: SetUpFailures,
    /// Each process that imports a file tells of its failure, and only the first counts.
    pub unit_rulings: HashMap<UnitId, Ruling>,
    /// The files whose import has hung or crashed.
    pub unimportable: BTreeMap<UnitId, Ruling>,
    /// By unit: the time that it has had, for `file-timeout`.
    pub time_in_units: HashMap<UnitId, TimeInUnit>,
    /// It has been told of a failure, which explains a failing status.
    pub has_failure: bool,
    /// When any of its members last said something.
    pub last_event: Instant,
}

#[derive(Default)]
pub(super) struct Round {
    pub leader: Option<ProcessId>,
    pub stand_in: Option<ProcessId>,
    pub can_retry: bool,
    pub stage: Stage,
    pub has_progress: bool,
    pub has_loss: bool,
    /// By a lost worker's name: the ruling on the test that it was in.
    pub lost_tests: HashMap<String, Ruling>,
    /// Why its remaining tests will not run, if that is known.
    pub stopped_by: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Testing,
    /// Its leader is past the tests.
    Closing { has_another_round: bool },
}

#[derive(Default)]
pub(super) struct TimeInUnit {
    /// Up to `since`, when the number of members in the unit last changed.
    spent: Duration,
    since: Instant,
    members: usize,
    pub is_used_up: bool,
}

struct PlannedTest {
    entry: Entry,
    state: TestState,
    retries_used: usize,
}

enum TestState {
    Unwanted,
    Waiting,
    Running,
    /// It was red in this round, and is to run again in a later one.
    DueRetry {
        round: usize,
    },
    /// In this round, the harness has been told all that it will be of a test that `took_its_process`.
    Done {
        ruling: Ruling,
        round: Option<usize>,
        took_its_process: bool,
    },
}

impl Harness {
    pub(super) fn begin_round(&mut self, leader: ProcessId, joining: &Joining) {
        if self.round_number > 0 {
            self.mark_as_disturbed();
        }
        self.round_number += 1;
        self.round = Round {
            leader: Some(leader),
            stand_in: joining.stand_in,
            can_retry: joining.can_retry,
            ..Round::default()
        };
    }

    pub(super) fn mark_as_disturbed(&mut self) {
        let planned = self.tests.len();
        if self.first_plan.is_none_or(|size| size == 0) {
            self.first_plan = Some(planned);
        }
    }

    /// Whether it has lost a process, or has begun another round.
    pub(super) fn was_disturbed(&self) -> bool {
        self.first_plan.is_some()
    }

    pub(super) fn has_plan(&self) -> bool {
        !self.tests.is_empty()
    }

    /// `wanted` has this run's tests by unit.
    pub(super) fn take_listing(
        &mut self,
        listing: Listing,
        wanted: &HashMap<UnitId, HashSet<TestName>>,
        book: &mut Book<'_>,
    ) {
        let mut traits = HashMap::new();
        for listed in listing.units {
            if let Some(own) = wanted.get(&listed.unit) {
                let tests = listed.tests.into_iter().filter(|name| own.contains(name));
                book.collect(&listed.unit, tests.collect(), listed.module);
                book.record_matched_rules(&Entry::of_unit(listed.unit.clone(), 0));
                traits.insert(listed.unit, listed.traits.of_tests);
            }
        }
        for (unit, name) in listing.tests {
            let is_wanted = wanted.get(&unit).is_some_and(|own| own.contains(&name));
            let own_traits = traits.get_mut(&unit).and_then(|tests| tests.remove(&name));
            let entry = Entry {
                name: Some(name),
                markers: own_traits.unwrap_or_default().markers,
                ..Entry::of_unit(unit, 0)
            };
            if is_wanted {
                book.record_matched_rules(&entry);
            }
            let state = if is_wanted {
                TestState::Waiting
            } else {
                TestState::Unwanted
            };
            self.tests.push(PlannedTest {
                entry,
                state,
                retries_used: 0,
            });
        }
    }

    /// What a process that is about to run tests is to do with each.
    pub(super) fn treatments(&mut self, book: &mut Book<'_>) -> Vec<Treatment> {
        for number in 0..self.tests.len() {
            if let Some((status, reason)) = self.why_not_to_run(&self.tests[number], book) {
                self.settle_unrun(number, status, reason, book);
            }
        }
        let now = self.round_number;
        let treatment = |test: &PlannedTest| match &test.state {
            TestState::Unwanted => Treatment::Unwanted,
            TestState::Waiting | TestState::Running => Treatment::Run,
            TestState::DueRetry { round } if *round == now => Treatment::PassOver,
            TestState::DueRetry { .. } => Treatment::Run,
            TestState::Done {
                round,
                took_its_process: true,
                ..
            } if *round == Some(now) => Treatment::PassOver,
            // The harness hands it out again only if it wants it run again.
            TestState::Done { round, .. } if *round == Some(now) => Treatment::Run,
            TestState::Done { ruling, .. } => Treatment::Replay(ruling.clone()),
        };
        self.tests.iter().map(treatment).collect()
    }

    fn why_not_to_run(&self, test: &PlannedTest, book: &Book<'_>) -> Option<(Status, String)> {
        let PlannedTest {
            entry,
            state: TestState::Waiting,
            ..
        } = test
        else {
            return None;
        };
        if self
            .time_in_units
            .get(&entry.unit)
            .is_some_and(|time| time.is_used_up)
        {
            let limit = book.lane.file_timeout_of(&entry.unit, &entry.markers)?;
            let limit = text::seconds(limit.after.as_secs_f64());
            return Some((
                Status::NotRun,
                format!("its file had used up its file-timeout ({limit})"),
            ));
        }
        if !book.lane.rules.quarantines_some_of(&entry.unit) {
            return None;
        }
        let rule = book
            .rules_for(entry)
            .expect
            .into_iter()
            .find(|rule| !rule.run)?;
        Some((Status::Skipped, format!("{} (run = false)", rule.reason)))
    }

    fn settle_unrun(&mut self, number: usize, status: Status, reason: String, book: &mut Book<'_>) {
        let test = &mut self.tests[number];
        if test.retries_used == 0 && matches!(test.state, TestState::Waiting) {
            book.take_sample(&mut test.entry);
        }
        let ruling = book.record_status(&test.entry, status, reason);
        self.has_failure |= ruling.is_bad;
        test.state = TestState::Done {
            ruling,
            round: None,
            took_its_process: false,
        };
    }

    /// A test begins in `slot`. Returns where its result belongs, and how many retries it has had.
    pub(super) fn start(
        &mut self,
        number: usize,
        slot: usize,
        book: &mut Book<'_>,
    ) -> (Entry, usize) {
        let test = &mut self.tests[number];
        if !matches!(test.state, TestState::DueRetry { .. }) {
            test.retries_used = 0;
            book.take_sample(&mut test.entry);
        }
        if matches!(test.state, TestState::Unwanted) {
            book.collect(&test.entry.unit, Vec::new(), None);
        }
        test.state = TestState::Running;
        (
            Entry {
                slot,
                ..test.entry.clone()
            },
            test.retries_used,
        )
    }

    pub(super) fn is_due_retry(
        &self,
        number: usize,
        judgement: &Judgement,
        book: &Book<'_>,
    ) -> bool {
        let test = &self.tests[number];
        judgement.outcome.is_red()
            && self.round.can_retry
            && !book.outbox.is_winding_up()
            && test.retries_used < book.rules_for(&test.entry).retries
    }

    /// Records the attempt of a running test.
    pub(super) fn finish(
        &mut self,
        number: usize,
        entry: &Entry,
        attempt: Attempt,
        judgement: &Judgement,
        took_its_process: bool,
        book: &mut Book<'_>,
    ) -> Ruling {
        let retrying = self.is_due_retry(number, judgement, book);
        let ruling = book.record(entry, attempt, judgement, retrying);
        let round = self.round_number;
        self.has_failure |= ruling.is_bad;
        self.round.has_progress |= self
            .first_plan
            .is_none_or(|size| size == 0 || number < size);
        let test = &mut self.tests[number];
        test.state = if retrying {
            test.retries_used += 1;
            TestState::DueRetry { round }
        } else {
            TestState::Done {
                ruling: ruling.clone(),
                round: Some(round),
                took_its_process,
            }
        };
        ruling
    }

    /// A running test has lost its process through no fault of its own.
    pub(super) fn put_back(&mut self, number: usize) {
        self.tests[number].state = TestState::DueRetry {
            round: self.round_number,
        };
    }

    pub(super) fn has_tests_left(&self) -> bool {
        self.tests.iter().any(PlannedTest::is_left)
    }

    /// The leader is past its tests. Says whether another round is to follow.
    pub(super) fn close_round(&mut self, closing: &Closing, book: &Book<'_>) -> bool {
        let is_due = |test: &PlannedTest| matches!(test.state, TestState::DueRetry { .. });
        let round = &self.round;
        let is_incomplete = round.has_loss && (!closing.has_whole_reports || self.has_tests_left());
        let has_another_round = (is_incomplete || self.tests.iter().any(is_due))
            && closing.stopped_by.is_none()
            && round.can_retry
            && round.has_progress
            && !book.outbox.is_winding_up();
        self.round.stage = Stage::Closing { has_another_round };
        self.round.stopped_by.clone_from(&closing.stopped_by);
        has_another_round
    }

    /// For a round whose leader has gone.
    pub(super) fn wants_another_round(&self) -> bool {
        match self.round.stage {
            Stage::Testing => self.round.has_progress,
            Stage::Closing { has_another_round } => has_another_round,
        }
    }

    /// Gives each test that is left its reason, once the line has ended.
    pub(super) fn give_up(&mut self, book: &mut Book<'_>) {
        let otherwise = match self.round.stage {
            Stage::Testing => "its harness ended before it, and could not be started again",
            Stage::Closing { .. } if self.was_disturbed() => {
                "a new process did not run it; its id may differ between processes"
            }
            Stage::Closing { .. } => "its harness ended without running it",
        };
        let reason = self.round.stopped_by.clone().unwrap_or(otherwise.into());
        for number in 0..self.tests.len() {
            if self.tests[number].is_left() {
                self.settle_unrun(number, Status::NotRun, reason.clone(), book);
            }
        }
    }
}

impl PlannedTest {
    fn is_left(&self) -> bool {
        !matches!(self.state, TestState::Unwanted | TestState::Done { .. })
    }
}

impl TimeInUnit {
    /// Returns the time that the unit has had. Members that are in it together count once.
    pub(super) fn enter(&mut self, now: Instant) -> Duration {
        self.advance(now);
        self.members += 1;
        self.spent
    }

    pub(super) fn leave(&mut self, now: Instant) {
        self.advance(now);
        self.members -= 1;
    }

    fn advance(&mut self, now: Instant) {
        if self.members > 0 {
            self.spent += now.since(self.since);
        }
        self.since = now;
    }
}
