//! One run of a harness: its tests, and what has become of each.

mod rounds;
mod time_in_unit;
mod unrun;

use std::collections::{BTreeMap, HashMap};

use shardwatch_reports::Name;
use shardwatch_reports::record::Record;
use shardwatch_runners::{Listing, MemberId, Ruling, TestKey, UnitId};
use shardwatch_watchdog::ProcessId;
use shardwatch_watchdog::clock::Instant;

pub(in crate::follow) use self::time_in_unit::TimeInUnit;
use super::book::{Book, Entry};
use super::wanted::WantedTests;
use crate::timeouts::SetUpFailures;
use crate::verdict::{Attempt, Judgement, TroubleKind};

#[derive(Default)]
pub(in crate::follow) struct Harness {
    tests: Vec<PlannedTest>,
    numbers: HashMap<TestKey, usize>,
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
pub(in crate::follow) struct Round {
    /// ctest and nextest have none that we can talk to.
    pub leader: Option<MemberId>,
    pub stand_in: Option<ProcessId>,
    pub can_retry: bool,
    pub stage: Stage,
    pub has_progress: bool,
    pub has_loss: bool,
    /// One of its tests is to be retried.
    pub has_retry: bool,
    /// The harness itself has reported a job as failed, whatever we make of that.
    pub has_seen_failure: bool,
    /// By a lost worker's name: the ruling on the test that it was in.
    pub lost_tests: HashMap<String, Ruling>,
    /// Why its remaining tests will not run, if that is known.
    pub stopped_by: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::follow) enum Stage {
    #[default]
    Testing,
    /// Its leader is past the tests.
    Closing { has_another_round: bool },
}

struct PlannedTest {
    entry: Entry,
    state: TestState,
    retries_used: usize,
    /// Why the harness will pass over it, if it will.
    skip_reason: Option<String>,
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
    /// A test of the `unit` has had trouble of this `kind`.
    pub(in crate::follow) fn take_trouble_in(&mut self, unit: &UnitId, kind: &TroubleKind) {
        if let TroubleKind::FileTimeout { .. } = kind {
            let time = self.time_in_units.entry(unit.clone()).or_default();
            time.is_used_up = true;
        }
    }

    pub(in crate::follow) fn has_plan(&self) -> bool {
        !self.tests.is_empty()
    }

    /// Returns the number of the listing's first test.
    pub(in crate::follow) fn take_listing(
        &mut self,
        listing: Listing,
        wanted: &WantedTests,
        book: &mut Book<'_>,
    ) -> usize {
        let mut traits = HashMap::new();
        let mut single_tests = Vec::new();
        for listed in listing.units {
            let Some(own) = wanted.get(&listed.unit) else {
                continue;
            };
            if own.contains(&None) {
                single_tests.push(Name::from(&listed.unit));
                continue;
            }
            let mut tests = listed.tests;
            tests.retain(|name| own.contains(&Some(name.clone())));
            book.collect(&listed.unit, tests, listed.module);
            book.record_matched_rules(&Entry::of_unit(listed.unit.clone(), 0));
            traits.insert(listed.unit, listed.traits.of_tests);
        }
        if !single_tests.is_empty() {
            let units = single_tests;
            book.outbox.record(Record::Planned { units });
        }
        let first_number = self.tests.len();
        for listed in listing.tests {
            let TestKey { unit, name } = listed.key.clone();
            let is_wanted = wanted.get(&unit).is_some_and(|own| own.contains(&name));
            let own_traits = traits
                .get_mut(&unit)
                .and_then(|tests| tests.remove(name.as_ref()?));
            let entry = Entry {
                name,
                markers: own_traits.map_or(listed.markers, |traits| traits.markers),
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
            self.numbers.insert(listed.key, self.tests.len());
            self.tests.push(PlannedTest {
                entry,
                state,
                retries_used: 0,
                skip_reason: listed.skip_reason,
            });
        }
        first_number
    }

    pub(in crate::follow) fn number_of(&self, key: &TestKey) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    /// Whether a job for the test would be one that this round has not asked for.
    pub(in crate::follow) fn is_borrowed(&self, number: usize) -> bool {
        match self.tests[number].state {
            TestState::Unwanted => true,
            TestState::Done { round, .. } => round != Some(self.round_number),
            _ => false,
        }
    }

    pub(super) fn borrowed_entry(&self, number: usize, slot: usize) -> Entry {
        Entry {
            slot,
            is_borrowed: true,
            ..self.tests[number].entry.clone()
        }
    }

    /// A job for a test that has just been red is the harness's own retry. But that cannot clear a
    /// test that we have ended.
    pub(in crate::follow) fn allow_own_retry(&mut self, number: usize) {
        let state = &mut self.tests[number].state;
        if let TestState::Done {
            ruling,
            took_its_process: false,
            ..
        } = state
            && ruling.outcome.is_red()
        {
            let round = self.round_number;
            *state = TestState::DueRetry { round };
        }
    }

    /// A test begins in `slot`. Returns where its result belongs, and how many retries it has had.
    pub(in crate::follow) fn start(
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

    pub(in crate::follow) fn is_due_retry(
        &self,
        number: usize,
        attempt: &Attempt,
        judgement: &Judgement,
        book: &Book<'_>,
    ) -> bool {
        let test = &self.tests[number];
        // A teardown may be that of another test's fixture, which a retry would not meet.
        judgement.outcome.is_red()
            && !attempt.went_wrong_in_teardown()
            && self.round.can_retry
            && !book.outbox.is_winding_up()
            && test.retries_used < book.rules_for(&test.entry).retries
    }

    /// Records the attempt of a running test.
    pub(in crate::follow) fn finish(
        &mut self,
        number: usize,
        entry: &Entry,
        attempt: Attempt,
        judgement: &Judgement,
        took_its_process: bool,
        book: &mut Book<'_>,
    ) -> Ruling {
        if entry.is_borrowed {
            return book.record_borrowed(entry, attempt, judgement);
        }
        let retrying = self.is_due_retry(number, &attempt, judgement, book);
        self.round.has_retry |= retrying;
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
    pub(in crate::follow) fn put_back(&mut self, number: usize, entry: &Entry) {
        if !entry.is_borrowed {
            let round = self.round_number;
            self.tests[number].state = TestState::DueRetry { round };
        }
    }

    /// Whether a test of this round has stayed red, and has done no harm to its process.
    pub(in crate::follow) fn has_ordinary_failure(&self) -> bool {
        self.tests.iter().any(|test| match &test.state {
            TestState::Done { ruling, round, .. } if *round == Some(self.round_number) => {
                let outcome = ruling.outcome;
                outcome.is_red() && !outcome.ends_process()
            }
            _ => false,
        })
    }

    /// Whether each of this run's tests has a result that does not count as a failure.
    pub(in crate::follow) fn is_green(&self) -> bool {
        self.tests.iter().all(|test| match &test.state {
            TestState::Unwanted => true,
            TestState::Done { ruling, .. } => !ruling.is_bad,
            _ => false,
        })
    }

    pub(in crate::follow) fn has_tests_left(&self) -> bool {
        self.tests.iter().any(PlannedTest::is_left)
    }
}

impl PlannedTest {
    fn is_left(&self) -> bool {
        !matches!(self.state, TestState::Unwanted | TestState::Done { .. })
    }
}
