//! Passes the process's events on, with what follows from them.

use serde_json::json;
use shardwatch_watchdog::{Termination, TreeEvent};

use super::PytestSession;
use crate::api::{
    Answer, Event, ListingEvent, RequestEnd, RunEvent, RunStatusAtExit, TestEvent, UserMessage,
};
use crate::frameworks::pytest::collection::matching::Collection;
use crate::frameworks::pytest::protocol::run_gates;
use crate::model::{Absence, Report, Status};
use crate::support::batch;

/// Turns what was printed during start-up into words for the console.
fn show_header(events: &mut [Event]) {
    let mut after_start = events
        .iter_mut()
        .skip_while(|event| !matches!(event, Event::Test(TestEvent::WarmedUp)));
    if let Some(event) =
        after_start.find(|event| matches!(event, Event::Message(UserMessage::Log(_))))
        && let Event::Message(UserMessage::Log(header)) = event
    {
        *event = Event::Message(UserMessage::Said(std::mem::take(header)));
    }
}

impl PytestSession<'_> {
    pub(super) fn take_in(&mut self, event: TreeEvent) -> Vec<Event> {
        let shows_header =
            !self.suite().has_workers && !self.run.history.borrow().a_worker_has_started;
        let mut decoded = match (event, &mut self.process) {
            (TreeEvent::Exited(termination), _) => self.take_exit(termination),
            (event, Some((ranks, _))) => batch::decode(ranks, event),
            (_, None) => Vec::new(),
        };
        if self.fails_its_trial(&decoded) {
            return vec![Event::Ended(RequestEnd::StartOver)];
        }
        if shows_header {
            show_header(&mut decoded);
        }
        let mut events = self.take_census();
        for mut event in decoded {
            if let Event::Listing(ListingEvent::Listed { tests, traits, .. }) = &mut event {
                self.mark_secrets(tests, traits);
            }
            for event in self.withhold(event) {
                self.pass_on(event, &mut events);
            }
        }
        if let Some((ranks, node)) = &mut self.process {
            let mut relay = self.run.relay.borrow_mut();
            let transcripts = ranks.first().side_data.calls.drain(..);
            for calls in transcripts.filter(|calls| !calls.is_empty()) {
                relay.send(&json!({"do": "calls", "node": node, "calls": calls}));
            }
        }
        events
    }

    /// Adds one of the worker's events to `events`, with all that follows from it.
    fn pass_on(&mut self, mut event: Event, events: &mut Vec<Event>) {
        self.miss_if_named(&mut event);
        match &mut event {
            Event::Test(TestEvent::WarmedUp) => self.take_start(events),
            Event::Run(RunEvent::Halt { is_per_unit, .. }) => {
                *is_per_unit &= self.each_file_is_a_session()
            }
            Event::Listing(ListingEvent::Listed {
                tests,
                module,
                traits,
            }) => {
                if traits.needs_successor {
                    self.run.history.borrow_mut().census.use_whole_collections();
                }
                self.tell_of_listing(tests, module.as_deref(), traits.is_indivisible);
                let planned = self.known.as_deref().unwrap_or(tests);
                let mut collection = Collection::new(planned, tests);
                if let Some(planned_values) = self.planned_values(&traits.values) {
                    collection.follow_values(planned, &planned_values, &traits.values);
                }
                let unplanned = collection.beyond(planned);
                self.collection = Some(collection);
                if self.known.is_none() {
                    events.push(event);
                } else if !unplanned.is_empty() {
                    events.push(Event::Listing(ListingEvent::UnplannedTests {
                        tests: unplanned,
                        traits: std::mem::take(traits),
                    }));
                }
                events.push(Event::Answer(Answer::Opened));
                return;
            }
            Event::Test(TestEvent::Finished { report, output, .. }) => {
                self.mention_alias(output);
                self.doubt_skip(report);
            }
            Event::Message(UserMessage::Log(output)) if self.gates_run_with.is_some() => {
                *output = output.replace(&self.summary_marker(), "");
            }
            Event::Answer(Answer::Absent(Absence::Missing(_))) => {
                self.run.history.borrow_mut().has_missed_something = true
            }
            _ => {}
        }
        events.push(event);
    }

    fn take_start(&mut self, events: &mut Vec<Event>) {
        let is_per_unit = self.each_file_is_a_session();
        let mut history = self.run.history.borrow_mut();
        history.a_worker_has_started = true;
        history.has_ranks |= self
            .process
            .as_ref()
            .is_some_and(|(ranks, _)| ranks.are_several());
        events.extend(history.refusal.clone().map(|reason| {
            Event::Run(RunEvent::Halt {
                reason,
                is_per_unit: false,
            })
        }));
        self.start = self.side_data().and_then(|data| data.start.take());
        let Some(start) = &self.start else {
            return;
        };
        history.gates.clone_from(&start.gates);
        if let count @ 1.. = start.most_failures {
            events.push(Event::Run(RunEvent::MostFailures { count, is_per_unit }));
        }
    }

    /// A skip for want of a prerequisite stands only if one process would have given it too.
    fn doubt_skip(&mut self, report: &mut Report) {
        let prerequisite = self.side_data().and_then(|data| data.prerequisite.take());
        let history = self.run.history.borrow();
        if let (Some(prerequisite), Some(unit)) = (prerequisite, &self.unit)
            && !history.justifies_skip(unit, prerequisite.name.as_deref())
        {
            report.status = Status::NotRun;
            report.reason += ", which did not run in its process";
        }
    }

    /// The events of an exit. What pytest itself makes of the whole run is no result of a file.
    fn take_exit(&mut self, termination: Termination) -> Vec<Event> {
        let Some((ranks, _)) = &mut self.process else {
            return Vec::new();
        };
        let termination = ranks.behind_wrapper(termination);
        let status = ranks.status_after_tests().filter(|status| {
            termination
                .code()
                .is_some_and(|code| code == status.code || code == 0)
        });
        self.run.history.borrow_mut().gates_were_applied |=
            self.gates_run_with.is_some() && status.is_some();
        // Where pytest's account of the tests is not ours, only a failed gate shows in its status.
        let has_disagreed = self.run.history.borrow().has_disagreed;
        let status = status.filter(|status| status.gate || !has_disagreed);
        let (Some(run_status), Some(status)) = (self.gates_run_with, status) else {
            return batch::decode(ranks, TreeEvent::Exited(termination));
        };
        let output = batch::Decoder::position(ranks).output;
        let marker = self.summary_marker();
        let (log, summary) = output.split_once(&marker).unwrap_or(("", &output));
        let summary = summary.replace(&marker, "");
        // The lane's rules see what was printed at the exit, of which the summary is a part.
        let log = format!("{log}{summary}");
        let is_green = run_status == RunStatusAtExit::Green;
        let words = run_gates::events(status, summary, is_green, Vec::new());
        self.run.history.borrow_mut().gate_events = Some(words);
        vec![
            Event::Message(UserMessage::Log(log)),
            Event::Ended(RequestEnd::Exited { is_clean: is_green }),
        ]
    }

    /// The line that the process which runs the gates prints before its summary.
    fn summary_marker(&self) -> String {
        format!("{}\n", self.run.starter.run_id)
    }
}
