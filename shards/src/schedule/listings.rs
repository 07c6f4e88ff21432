//! Takes in a unit's list of tests. The first listing is the plan, which later processes must match.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::{Name, Outcome, Parameters, Tally, text};
use shardwatch_runners::{Subject, TestName, Traits, UnitId};

use super::pass::{Owner, UnitIndex};
use super::state::Schedule;
use crate::config;
use crate::protocol::{Effect, SlotId};
use crate::selection::Tests;

impl Schedule<'_> {
    pub(super) fn take_listing(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        listed: Vec<TestName>,
        module: Option<String>,
        traits: Traits,
    ) {
        let listed: Rc<[TestName]> = listed.into();
        self.queue.take_listing(owner.index, listed.clone(), traits);
        self.record_division(owner, &listed);
        self.record_listing(owner.index, &listed, module);
        self.record_missing_tests(slot, owner, &listed);
        // A file may define its tests only if it finds a device.
        if listed.is_empty() {
            self.add_skip(slot, owner, Subject::Outside, Outcome::Skip);
        }
    }

    /// Takes the true tests of a unit that was listed before they were known.
    pub(super) fn take_correction(
        &mut self,
        unit: &UnitId,
        listed: Vec<TestName>,
        module: Option<String>,
        traits: Traits,
    ) {
        let Some(index) = self.queue.find(unit) else {
            return;
        };
        let listed: Rc<[TestName]> = listed.into();
        self.queue.correct_listing(index, listed.clone(), traits);
        self.record_listing(index, &listed, module);
        self.has_changed = true;
    }

    fn record_listing(&mut self, index: UnitIndex, listed: &[TestName], module: Option<String>) {
        let unit = self.queue.unit(index);
        let id = unit.id.to_string();
        let planned: Vec<_> = listed.iter().filter(|name| unit.runs(name)).collect();
        for name in &planned {
            self.note_matched_rules(index, Some(name));
        }
        self.record(Record::Collected {
            tests: planned.into_iter().map(Name::from).collect(),
            module: module.filter(|module| !module.is_empty() && *module != id),
            unit: id,
        });
    }

    /// A unit is listed on its own terms. An override that gives only some tests more devices or
    /// other variables may make more of those tests exist, and nothing would run them.
    pub(super) fn take_unplanned(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        tests: &[TestName],
        traits: &Traits,
    ) {
        let of_unit = self.rules_for(owner.index, None);
        let wanted = &self.queue.unit(owner.index).contents.wanted;
        let has_own_terms = |name: &&TestName| {
            let markers = traits
                .of_tests
                .get(*name)
                .map_or(&[][..], |test| &test.markers);
            let own = self.lane.rules.for_test(&owner.unit, Some(name), markers);
            (own.devices, own.alone, &own.env) != (of_unit.devices, of_unit.alone, &of_unit.env)
        };
        let mut asked_for = tests.iter().filter(|name| wanted.includes(name));
        if let Some(name) = asked_for.find(has_own_terms) {
            let reason = format!(
                "tests such as {name} exist only with what an override gives them, so they were \
                 not planned; let the override's `test` name the whole file"
            );
            self.record_not_run(slot, owner, Subject::Outside, reason);
        }
    }

    /// If this run has only a part of the unit, tells `merge` what all the parts must add up to.
    fn record_division(&mut self, owner: &Owner, listed: &[TestName]) {
        let contents = self.queue.unit(owner.index).contents.clone();
        if contents.part.is_none() {
            return;
        }
        let wanted = listed.iter().filter(|name| contents.wanted.includes(name));
        let mut parameters: BTreeMap<Name, Parameters> = BTreeMap::new();
        for (name, &values) in listed.iter().zip(contents.traits.values.iter()) {
            if values != 0 {
                let of_function = parameters.entry(name.function().into()).or_default();
                of_function.add(name, values);
            }
        }
        self.record(Record::Divided {
            unit: owner.unit.to_string(),
            listed: Some(Tally::of(wanted)),
            parameters: parameters.into_iter().collect(),
        });
        if contents.traits.is_indivisible {
            let text = format!(
                "the tests of {} build on each other, so its first shard runs them all",
                owner.unit
            );
            self.note(NoteKind::Option, text);
        }
    }

    /// A test that was asked for and is not listed did not run.
    fn record_missing_tests(&mut self, slot: SlotId, owner: &Owner, listed: &[TestName]) {
        let contents = self.queue.unit(owner.index).contents.clone();
        if contents.part.as_ref().is_some_and(|part| !part.is_first()) {
            return;
        }
        for name in contents.wanted.missing(listed) {
            if matches!(contents.wanted, Tests::Typed(_)) && !listed.is_empty() {
                let hint = config::hint(&name, listed);
                let error = anyhow!(
                    "{} has no test `{name}`{}",
                    owner.unit,
                    text::shorten(&hint, 400)
                );
                self.effects.push(Effect::Error(error));
            }
            let reason = "the unit has no such test".into();
            self.record_not_run(slot, owner, Subject::Test(name), reason);
        }
    }
}
