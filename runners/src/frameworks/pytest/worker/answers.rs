//! Makes one answer of those that the ranks give to a request.

use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use crate::api::{Answer, Event, ListingEvent, RequestEnd, RunEvent, TestEvent};
use crate::model::{Problem, Report, Status, TestName};
use crate::support::ranks;

#[derive(Default)]
pub(crate) struct Answers {
    by_rank: BTreeMap<usize, RankAnswer>,
    /// By rank: where it has each of the first rank's tests.
    positions: BTreeMap<usize, Vec<usize>>,
}

#[derive(Default)]
struct RankAnswer {
    of_test: Option<Report>,
    outside: Vec<Report>,
    /// What it has made of a file: a list of tests, or why it has none.
    collection: Option<Event>,
    others: Vec<Event>,
    /// Known once the answer is whole.
    is_spent: Option<bool>,
}

impl RankAnswer {
    fn tests(&self) -> &[TestName] {
        match &self.collection {
            Some(Event::Listing(ListingEvent::Listed { tests, .. })) => tests,
            _ => &[],
        }
    }
}

impl Answers {
    /// Returns the event if it need not wait for the other ranks.
    pub(crate) fn add(&mut self, rank: usize, event: Event) -> Option<Event> {
        let answer = self.by_rank.entry(rank).or_default();
        match event {
            Event::Test(TestEvent::Finished {
                test: Some(_),
                report,
                ..
            }) => answer.of_test = Some(report),
            Event::Test(TestEvent::Finished {
                test: None, report, ..
            }) => answer.outside.push(report),
            Event::Listing(ListingEvent::Listed { .. }) | Event::Answer(Answer::Absent(_)) => {
                answer.collection = Some(event)
            }
            Event::Run(RunEvent::SetUpSucceeded(_)) => answer.others.push(event),
            Event::Ended(RequestEnd::Served { is_spent }) => answer.is_spent = Some(is_spent),
            other => return Some(other),
        }
        None
    }

    pub(crate) fn has_answered(&self, rank: usize) -> bool {
        self.by_rank
            .get(&rank)
            .is_some_and(|answer| answer.is_spent.is_some())
    }

    /// The rank's own position for the test that the first rank has at `position`.
    pub(crate) fn position_on(&self, rank: usize, position: usize) -> usize {
        self.positions
            .get(&rank)
            .map_or(position, |positions| positions[position])
    }

    /// The reports so far, of the test and of what lies outside it, each with its rank.
    pub(crate) fn take_reports(&mut self) -> Vec<(usize, Report)> {
        let mut reports = self.take_outside();
        reports.extend(self.take_of_test());
        reports
    }

    fn take_of_test(&mut self) -> Vec<(usize, Report)> {
        let answers = self.by_rank.iter_mut();
        answers
            .filter_map(|(rank, answer)| Some((*rank, answer.of_test.take()?)))
            .collect()
    }

    fn take_outside(&mut self) -> Vec<(usize, Report)> {
        let mut reports = Vec::new();
        for (rank, answer) in &mut self.by_rank {
            reports.extend(answer.outside.drain(..).map(|report| (*rank, report)));
        }
        reports
    }

    /// The one result for what has gone wrong outside any test.
    pub(crate) fn take_result_outside(&mut self) -> Option<Event> {
        finished(None, self.take_outside())
    }

    /// The events of the request, once every rank has answered it.
    pub(crate) fn merge(&mut self) -> Vec<Event> {
        let disagreement = self.disagreement();
        self.match_listings();
        let mut events = Vec::from_iter(finished(Some(0), self.take_of_test()));
        let outside = self.take_outside();
        let has_failure = outside
            .iter()
            .any(|(_, report)| report.status == Status::Failed);
        events.extend(match &disagreement {
            Some(message) if !has_failure => Some(Event::finished(
                None,
                Report::failed(Problem::new(Phase::Collection, message)),
                String::new(),
            )),
            _ => finished(None, outside),
        });
        let is_spent = self
            .by_rank
            .values()
            .any(|answer| answer.is_spent == Some(true));
        let first = std::mem::take(&mut self.by_rank)
            .remove(&0)
            .unwrap_or_default();
        events.splice(..0, first.others);
        if disagreement.is_none() {
            events.extend(first.collection);
        }
        events.push(Event::Ended(RequestEnd::Served { is_spent }));
        events
    }

    /// Says how the ranks have made different things of a file, if they have.
    fn disagreement(&self) -> Option<String> {
        let listings: Vec<_> = self
            .by_rank
            .iter()
            .map(|(rank, answer)| (*rank, answer.tests()))
            .collect();
        let kind = |rank: &usize| self.by_rank[rank].collection.as_ref().map(discriminant);
        let others: Vec<_> = self
            .by_rank
            .keys()
            .copied()
            .filter(|rank| kind(rank) != kind(&0))
            .collect();
        let of_kinds = || {
            format!(
                "the ranks collected different tests: rank 0 and {} disagree on this file",
                text::ranks(others.clone())
            )
        };
        ranks::difference(&listings).or((!others.is_empty()).then(of_kinds))
    }

    fn match_listings(&mut self) {
        let first = self.by_rank[&0].tests();
        if first.is_empty() {
            return;
        }
        for (rank, answer) in &self.by_rank {
            let own: HashMap<_, _> = answer.tests().iter().zip(0..).collect();
            let positions = first.iter().filter_map(|test| own.get(test).copied());
            self.positions.insert(*rank, positions.collect());
        }
    }
}

fn finished(test: Option<usize>, reports: Vec<(usize, Report)>) -> Option<Event> {
    (!reports.is_empty()).then(|| Event::finished(test, ranks::merge(reports), String::new()))
}
