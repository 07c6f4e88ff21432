//! Serves requests with one warm pytest process, which is started by the first that needs it.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::json;
use shardwatch_reports::record::{Phase, test_id};
use shardwatch_watchdog::{ProcessId, RequestPipe, Spec, Termination, TreeEvent};

use super::ranks::Ranks;
use super::spare::Spare;
use crate::api::{
    Action, Answer, Event, Isolation, ListingEvent, MemberId, Position, Request, RequestEnd,
    RunEvent, RunStatusAtExit, Session, Step, Suite, TestEvent, UserMessage, WorkerSetting,
};
use crate::frameworks::pytest::collection::census::CollectMode;
use crate::frameworks::pytest::collection::matching::Collection;
use crate::frameworks::pytest::collection::module_names::ModuleNames;
use crate::frameworks::pytest::protocol::conversation::SideData;
use crate::frameworks::pytest::protocol::messages::{Order, Start};
use crate::frameworks::pytest::protocol::run_gates;
use crate::frameworks::pytest::run::relay::Node;
use crate::frameworks::pytest::run::shared::PytestController;
use crate::frameworks::pytest::setup::plugin;
use crate::model::{
    Absence, Report, SetUpAdvice, SetUpStep, Status, Subject, TestName, Traits, UnitId,
};
use crate::support::batch;

pub(crate) struct PytestSession<'a> {
    run: &'a PytestController,
    setting: WorkerSetting,
    process: Option<(Ranks, Node)>,
    /// A process that waits for the first request, and the pipe that has woken it.
    spare: Option<Spare>,
    wake_pipe: Option<RequestPipe>,
    /// The process was a spare, and has yet to open a unit. Some libraries must not come first.
    is_on_trial: bool,
    /// The process is waiting for its input from the controller.
    awaits_controller: bool,
    start: Option<Start>,
    mode: CollectMode,
    /// It collects no file but those that are to run.
    has_only_planned_files: bool,
    /// While it opens a unit that another process may do better: the events so far.
    withheld: Option<Vec<Event>>,
    /// A process imports a file once, so it cannot run one of these afresh.
    imported: HashSet<UnitId>,
    module_names: ModuleNames,
    /// The latest unit, its tests as another process listed them, and where this one has them.
    unit: Option<UnitId>,
    known: Option<Rc<[TestName]>>,
    collection: Option<Collection>,
    /// The name that the running test has in this process, if that is not its planned one.
    alias: Option<TestName>,
    /// The last test was torn down for a successor, which has not been asked for.
    awaits_successor: bool,
    /// If the process is to run the gates: whether the lane was green by then.
    gates_run_with: Option<RunStatusAtExit>,
}

/// What a process needs in order to start on `unit`, narrowest first.
fn start_up_steps(suite: &Suite, unit: &UnitId) -> Vec<SetUpStep> {
    let everywhere = |wide| SetUpStep {
        what: "pytest's start-up".into(),
        wide,
    };
    match suite.isolation {
        Isolation::Worker => vec![everywhere(false)],
        // Started on a file, pytest loads that folder's `conftest.py` at once.
        Isolation::File | Isolation::Test => {
            let folder = unit.rsplit_once('/').map_or(".", |(folder, _)| folder);
            vec![
                SetUpStep {
                    what: format!("pytest's start-up in {folder}"),
                    wide: false,
                },
                everywhere(true),
            ]
        }
    }
}

impl<'a> PytestSession<'a> {
    pub(crate) fn new(run: &'a PytestController, setting: WorkerSetting) -> Self {
        Self {
            run,
            setting,
            process: None,
            spare: None,
            wake_pipe: None,
            is_on_trial: false,
            awaits_controller: false,
            start: None,
            mode: CollectMode::ByFile,
            has_only_planned_files: false,
            withheld: None,
            imported: HashSet::new(),
            module_names: ModuleNames::default(),
            unit: None,
            known: None,
            collection: None,
            alias: None,
            awaits_successor: false,
            gates_run_with: None,
        }
    }

    fn side_data(&mut self) -> Option<&mut SideData> {
        let (ranks, _) = self.process.as_mut()?;
        Some(&mut ranks.first().side_data)
    }

    fn suite(&self) -> &'a Suite {
        &self.run.starter.suite
    }

    /// Whether `--maxfail` or a hook ends only the file that it comes in.
    fn each_file_is_a_session(&self) -> bool {
        self.suite().isolation == Isolation::File && self.suite().line.is_none()
    }

    fn open(
        &mut self,
        unit: &UnitId,
        known: Option<Rc<[TestName]>>,
        set_up: &SetUpAdvice,
    ) -> Result<Step> {
        if self.run.history.borrow().unimportable.contains(unit) {
            let absence = Absence::Missing("its import hung or crashed".into());
            return Ok(Step::answer([Event::Answer(Answer::Absent(absence))]));
        }
        let mut action = Action::Continue;
        if self.process.is_none() {
            let start_up_steps = start_up_steps(self.suite(), unit);
            let is_disabled = |step: &&SetUpStep| set_up.disabled.contains(&step.what);
            if let Some(step) = start_up_steps.iter().find(is_disabled) {
                let answer = Answer::Disabled(step.what.clone());
                return Ok(Step::answer([Event::Answer(answer)]));
            }
            action = self.start_process(unit, start_up_steps)?;
        }
        self.imported.insert(unit.clone());
        self.module_names.add(&self.suite().root.join(unit.path()));
        self.unit = Some(unit.clone());
        self.known = known;
        self.collection = None;
        let may_lack_a_test =
            self.has_only_planned_files && self.run.starter.typed_tests.contains_key(unit);
        self.withheld = (self.mode == CollectMode::Tentative || may_lack_a_test).then(Vec::new);
        Ok(Step {
            action,
            ..self.send(Order::Collect { unit, set_up })?
        })
    }

    fn start_process(&mut self, unit: &UnitId, start_up_steps: Vec<SetUpStep>) -> Result<Action> {
        let starter = &self.run.starter;
        let setting = &self.setting;
        let mut relay = self.run.relay.borrow_mut();
        let mut history = self.run.history.borrow_mut();
        let chosen = history.census.mode_for(unit);
        self.has_only_planned_files =
            history.census.is_of_planned_files && chosen.is_some_and(CollectMode::collects_lane);
        self.mode = chosen.unwrap_or(starter.fixed_mode());
        let write_settings = |ranks: &Ranks| {
            starter.worker(Some(unit), self.mode, ranks.folder(), setting, &history)
        };
        let spare = self.spare.take().filter(|_| !history.has_a_spare_failed);
        let (ranks, action) = match spare {
            Some(spare) => {
                write_settings(spare.ranks())?;
                let (ranks, pipe) = spare.wake()?;
                self.wake_pipe = Some(pipe);
                self.is_on_trial = true;
                (ranks, Action::Continue)
            }
            None => {
                let ranks = self.new_ranks(start_up_steps)?;
                let spec = write_settings(&ranks)?;
                (ranks, Action::Start(spec.into()))
            }
        };
        self.awaits_controller = starter.suite.has_workers;
        let node = relay
            .add_node(setting.slot, self.awaits_controller, &setting.scratch)
            .context("cannot tell pytest's controller of a new worker")?;
        history.gate_events = None;
        self.process = Some((ranks, node));
        Ok(action)
    }

    fn new_ranks(&self, start_up_steps: Vec<SetUpStep>) -> Result<Ranks> {
        let cannot_start = plugin::cannot_start(&self.run.starter.words);
        Ranks::new(&self.setting, start_up_steps, cannot_start)
    }

    /// Whether these events of a former spare are trouble that a usual worker may not have.
    fn fails_its_trial(&mut self, events: &[Event]) -> bool {
        let is_trouble = |event: &Event| match event {
            Event::Test(TestEvent::Finished { report, .. }) => report.status != Status::Passed,
            Event::Ended(end) => !matches!(end, RequestEnd::Served { .. }),
            _ => false,
        };
        let has_failed = self.is_on_trial && events.iter().any(is_trouble);
        self.is_on_trial &= !events.iter().any(|event| matches!(event, Event::Ended(_)));
        self.run.history.borrow_mut().has_a_spare_failed |= has_failed;
        has_failed
    }

    fn run(
        &mut self,
        test: &Subject,
        next: Option<&Subject>,
        next_unit: Option<&UnitId>,
        set_up: &SetUpAdvice,
    ) -> Result<Step> {
        let find = |test: &Subject| self.collection.as_ref()?.find(test.name()?);
        let Some((index, name_here)) = find(test) else {
            return Ok(Step::answer([Event::Answer(Answer::NotFound)]));
        };
        let alias = (Some(name_here) != test.name()).then(|| name_here.clone());
        let next = next.and_then(find).map(|(index, _)| index);
        let mut step = self.send(Order::Run {
            index,
            next,
            next_unit,
            set_up,
        })?;
        self.alias = alias;
        self.awaits_successor = next.is_some();
        step.events.push(Event::Test(TestEvent::Started(0)));
        Ok(step)
    }

    fn leave(&mut self, next: &UnitId, had_red: bool) -> Result<Step> {
        let changes_folder = self
            .unit
            .as_ref()
            .is_some_and(|unit| unit.path().parent() != next.path().parent());
        let start = self.start.as_ref();
        let file = self.suite().root.join(next.path());
        let name_is_taken = !self.mode.collects_lane()
            && start.is_some_and(|start| start.imports_by_name)
            && self.module_names.clashes_with(&file);
        let may_serve = self.run.history.borrow().census.lets_serve(self.mode, next);
        if self.imported.contains(next) || name_is_taken || !may_serve {
            self.exit(had_red, RunStatusAtExit::Unfinished)
        } else if changes_folder || self.awaits_successor {
            self.send(Order::Leave { next })
        } else {
            Ok(Step::answer([]))
        }
    }

    /// A plain pytest runs the gates if it has run everything.
    fn exit(&mut self, had_red: bool, run_status: RunStatusAtExit) -> Result<Step> {
        let is_only_process = self
            .process
            .as_ref()
            .is_some_and(|(_, node)| self.run.relay.borrow().is_only_node(*node));
        let knows_verdict = run_status == RunStatusAtExit::Green
            || (run_status == RunStatusAtExit::NotGreen && had_red);
        let runs_gates = !self.suite().has_workers && is_only_process && knows_verdict;
        self.gates_run_with = runs_gates.then_some(run_status);
        self.send(Order::Exit {
            had_red,
            runs_gates,
            saw_every_test: run_status == RunStatusAtExit::Green && self.run.saw_every_test(),
        })
    }

    fn send(&mut self, order: Order<'_>) -> Result<Step> {
        let Some((ranks, _)) = &mut self.process else {
            return Ok(Step::answer([]));
        };
        self.alias = None;
        self.awaits_successor = false;
        ranks.send(order)?;
        Ok(Step {
            action: Action::Continue,
            events: Vec::new(),
        })
    }

    /// The line that the process which runs the gates prints before its summary.
    fn summary_marker(&self) -> String {
        format!("{}\n", self.run.starter.run_id)
    }

    fn mention_alias(&self, output: &mut String) {
        if let Some(alias) = &self.alias {
            output.insert_str(0, &format!("(in this process its id was {alias})\n"));
        }
    }

    /// Passes the answer to `Open` on once it is whole, unless a larger collection may
    /// give another.
    fn withhold(&mut self, event: Event) -> Vec<Event> {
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
    fn take_census(&mut self) -> Vec<Event> {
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
    fn miss_if_named(&self, event: &mut Event) {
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

    /// A test's parameter may come from a secret variable. Tests are run by their position, so
    /// nothing else needs their true ids.
    fn mark_secrets(&self, tests: &mut [TestName], traits: &mut Traits) {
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
    fn planned_values(&self, values: &Rc<[u32]>) -> Option<Rc<[u32]>> {
        let unit = self.unit.as_ref()?;
        let by_unit = &mut self.run.history.borrow_mut().planned_values;
        if self.known.is_some() {
            return by_unit.get(unit).cloned();
        }
        by_unit.insert(unit.clone(), values.clone());
        None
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

    fn tell_of_listing(&self, tests: &[TestName], module: Option<&str>, has_prerequisites: bool) {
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
}

impl Session for PytestSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        match request {
            Request::Open {
                unit,
                known,
                set_up,
            } => self.open(unit, known.clone(), set_up),
            Request::Run {
                tests,
                next,
                next_unit,
                set_up,
                ..
            } => self.run(&tests[0], next.as_ref(), next_unit.as_ref(), set_up),
            Request::Line(_) => anyhow::bail!("only a followed line can be started as such"),
            Request::Leave { next, had_red } => self.leave(next, *had_red),
            Request::Exit {
                had_red,
                run_status,
            } => self.exit(*had_red, *run_status),
        }
    }

    fn start_ahead(&mut self) -> Result<Option<Spec>> {
        let starter = &self.run.starter;
        let history = self.run.history.borrow();
        let libraries = starter.libraries_file(&self.setting);
        // With any other isolation, the command names its first file.
        let can_wait = self.suite().isolation == Isolation::Worker && !self.suite().has_launcher();
        if !can_wait || history.has_a_spare_failed || !libraries.exists() {
            return Ok(None);
        }
        let ranks = self.new_ranks(start_up_steps(self.suite(), &"".into()))?;
        let spec = starter.worker(None, self.mode, ranks.folder(), &self.setting, &history)?;
        self.spare = Some(Spare::new(ranks, &libraries)?);
        Ok(Some(spec))
    }

    fn awaits_controller(&mut self) -> Result<bool> {
        if let (true, Some((ranks, node))) = (self.awaits_controller, &mut self.process)
            && let Some(worker_input) = self.run.relay.borrow_mut().take_worker_input(*node)
        {
            self.awaits_controller = false;
            ranks
                .first()
                .send_mail(&worker_input)
                .context("cannot write a file for pytest")?;
        }
        Ok(self.awaits_controller)
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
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

    fn look_around(&mut self, _tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        let process = self.process.as_mut();
        process.map_or_else(Vec::new, |(ranks, _)| batch::Decoder::look_around(ranks))
    }

    fn position(&mut self, _member: Option<MemberId>) -> Position {
        let mut position = match &mut self.process {
            Some((ranks, _)) => batch::Decoder::position(ranks),
            None => Position::new(Phase::StartUp, String::new()),
        };
        self.mention_alias(&mut position.output);
        let mut history = self.run.history.borrow_mut();
        if self.is_on_trial {
            history.has_a_spare_failed = true;
            position.is_beyond_request = true;
            return position;
        }
        history.unimportable.extend(position.culprit.clone());
        // A worker that imports by file meets that folder only for the files in it.
        if self.run.starter.fixed_mode() == CollectMode::ByFile
            && let Some((ranks, _)) = &mut self.process
            && let Some(step) = ranks.first().folder_being_loaded()
        {
            history.census.give_up(step);
            position.is_beyond_request = true;
        }
        position
    }
}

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

impl Drop for PytestSession<'_> {
    fn drop(&mut self) {
        if self.mode == CollectMode::Census {
            self.run.history.borrow_mut().census.lose_process();
        }
        if let Some((ranks, node)) = &mut self.process {
            let output = ranks.first().side_data.output_for_controller.take();
            self.run.relay.borrow_mut().remove_node(*node, output);
        }
    }
}
