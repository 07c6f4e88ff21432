//! Decides which of the process's listings stand, and tells the run of them.

use std::rc::Rc;

use serde_json::json;
use shardwatch_reports::record::test_id;
use shardwatch_watchdog::Termination;

use super::PytestSession;
use crate::api::{Answer, Event, ListingEvent, RequestEnd, RunEvent, TestEvent};
use crate::frameworks::pytest::collection::census::CollectMode;
use crate::model::{Absence, Status, TestName, Traits};

impl PytestSession<'_> {
    /// Passes the answer to `Open` on once it is whole, unless a larger collection may
    /// give another.
    pub(super) fn withhold(&mut self, event: Event) -> Vec<Event> {
        let (Some(withheld), Some(unit)) = (&mut self.withheld, &self.unit) else {
            return vec![event];
        };
        let census = &mut self.run.history.borrow_mut().census;
        match event {
            Event::Listing(ListingEvent::Listed { .. })
            | Event::Test(TestEvent::Finished { .. })
            | Event::Run(RunEvent::Halt { .. })
            | Event::Run(RunEvent::Rejected(_)) => {
                withheld.push(event);
                return Vec::new();
            }
            // A hook that checks the whole suite may refuse the empty collection of its start-up.
            Event::Ended(RequestEnd::Died(Termination::Exited(_)))
                if self.mode == CollectMode::Tentative
                    && self.start.is_none()
                    && !census.namesakes.contains(unit) =>
            {
                census.use_whole_collections();
                return vec![Event::Ended(RequestEnd::StartOver)];
            }
            Event::Ended(RequestEnd::Served { .. })
            | Event::Ended(RequestEnd::Died(_))
            | Event::Ended(RequestEnd::Garbled(_)) => {}
            other => return vec![other],
        }
        let has_failed = withheld.iter().any(|event| match event {
            Event::Test(TestEvent::Finished { report, .. }) => report.status == Status::Failed,
            other => matches!(other, Event::Run(RunEvent::Halt { .. })),
        });
        let tests = match withheld.last() {
            Some(Event::Listing(ListingEvent::Listed { tests, .. })) => &tests[..],
            _ => &[],
        };
        let stands = if !matches!(event, Event::Ended(RequestEnd::Served { .. })) {
            true
        } else if self.mode != CollectMode::Tentative {
            let is_listed = |typed: &String| tests.iter().any(|test| test.is_covered_by(typed));
            let has_all = self.run.starter.typed_tests[unit].iter().all(is_listed);
            census.is_of_planned_files &= has_all;
            has_all
        } else if has_failed {
            census.confirms_failure(unit)
        } else {
            census.admits(unit, tests)
        };
        let mut events = self.withheld.take().unwrap_or_default();
        events.push(event);
        if stands {
            return events;
        }
        census.use_whole_collections();
        vec![
            Event::Answer(Answer::Declined),
            Event::Ended(RequestEnd::Served { is_spent: true }),
        ]
    }

    /// Hands the census to the run, once the worker has sent all of it.
    pub(super) fn take_census(&mut self) -> Vec<Event> {
        let census = self.side_data().and_then(|data| data.census.take());
        let Some((mut entries, changes_variables)) = census else {
            return Vec::new();
        };
        for (_, entry) in &mut entries {
            self.mark_secrets(&mut entry.tests, &mut entry.traits);
        }
        self.mode = CollectMode::Whole;
        let census = &mut self.run.history.borrow_mut().census;
        if changes_variables {
            census.use_whole_collections();
        }
        census.take(entries.into_iter().collect())
    }

    /// Makes it a gap in the run if the user has named the unit, and pytest has passed over it.
    pub(super) fn miss_if_named(&self, event: &mut Event) {
        let starter = &self.run.starter;
        let Some(unit) = self
            .unit
            .as_ref()
            .filter(|unit| starter.typed_units.contains(*unit))
        else {
            return;
        };
        let why = match event {
            Event::Answer(Answer::Absent(Absence::LeftOut(why))) => why.as_str(),
            Event::Listing(ListingEvent::Listed { module: None, .. })
                if !starter.lane_units.contains(unit) =>
            {
                "the test line does not collect it"
            }
            _ => return,
        };
        *event = Event::Answer(Answer::Absent(Absence::Missing(format!(
            "it was named, but {why}"
        ))));
    }

    /// A test's parameter may come from a secret variable. Tests are run by their position, so
    /// nothing else needs their true ids.
    pub(super) fn mark_secrets(&self, tests: &mut [TestName], traits: &mut Traits) {
        let mark = |name: &TestName| self.setting.secrets.mark_parameters(name);
        let marked = TestName::distinct(tests.iter().map(mark).collect());
        let mut of_tests = std::mem::take(&mut traits.of_tests);
        for (name, marked) in tests.iter_mut().zip(marked) {
            let own = of_tests.remove(name);
            traits.of_tests.extend(own.map(|own| (marked.clone(), own)));
            *name = marked;
        }
    }

    /// Those of the listing that is the plan. If this one is, its `values` are kept for later ones.
    pub(super) fn planned_values(&self, values: &Rc<[u32]>) -> Option<Rc<[u32]>> {
        let unit = self.unit.as_ref()?;
        let by_unit = &mut self.run.history.borrow_mut().planned_values;
        if self.known.is_some() {
            return by_unit.get(unit).cloned();
        }
        by_unit.insert(unit.clone(), values.clone());
        None
    }

    pub(super) fn tell_of_listing(
        &self,
        tests: &[TestName],
        module: Option<&str>,
        has_prerequisites: bool,
    ) {
        let mut history = self.run.history.borrow_mut();
        let (Some(unit), Some(module)) = (&self.unit, module) else {
            // The file has been passed over, which plugins know only if pytest itself did that.
            history.has_missed_something |= !self.mode.collects_lane();
            return;
        };
        if history.add_listing(unit, module, has_prerequisites) {
            let ids: Vec<_> = tests
                .iter()
                .map(|name| test_id(module, Some(name)))
                .collect();
            let mut relay = self.run.relay.borrow_mut();
            relay.send(&json!({"do": "listed", "ids": ids}));
        }
    }
}
