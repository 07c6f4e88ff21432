//! Serves requests with one warm pytest process, which is started by the first that needs it.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Channel, ProcessId, Spec, TreeEvent};

use super::conversation::{Conversation, Order};
use super::matching::Collection;
use super::named::Named;
use super::plugin;
use crate::framework::{Preparation, RequestSize, Runner};
use crate::ids::{Subject, TestName, UnitId};
use crate::session::{Action, Event, Need, Needs, Position, Request, Session, Step, WorkerSetting};
use crate::suite::{Isolation, Suite};
use crate::{batch, files};

pub(super) struct PytestRunner {
    suite: Suite,
    words: Vec<String>,
    /// The end of `words`, from our own command line.
    arguments: Vec<String>,
    /// Where the suite's patterns start. Options that a `conftest.py` adds exist only if pytest is
    /// started on its folder.
    folders: Vec<String>,
    /// The files that were asked for by name, as JSON.
    named: String,
    /// For `PYTEST_XDIST_TESTRUNUID`.
    run_id: String,
}

impl PytestRunner {
    pub(super) fn new(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation {
            suite,
            units,
            arguments,
            ..
        } = preparation;
        let mut folders: Vec<_> = suite
            .include
            .iter()
            .map(|pattern| files::base_folder(&suite.root, pattern))
            .collect();
        folders.sort();
        folders.dedup();
        Ok(Self {
            suite: suite.clone(),
            words: [&plugin::pytest_command(suite), arguments].concat(),
            arguments: arguments.to_vec(),
            folders,
            named: serde_json::to_string(&Named::among(units, suite)?)?,
            run_id: format!("{:032x}", fastrand::u128(..)),
        })
    }

    /// What a process needs in order to start on `unit`, narrowest first.
    fn start_up_needs(&self, unit: &UnitId) -> Vec<Need> {
        let everywhere = |wide| Need {
            what: "pytest's start-up".into(),
            wide,
        };
        match self.suite.isolation {
            Isolation::Worker => vec![everywhere(false)],
            // Started on a file, pytest loads that folder's `conftest.py` at once.
            Isolation::File => {
                let folder = unit.rsplit_once('/').map_or(".", |(folder, _)| folder);
                vec![
                    Need {
                        what: format!("pytest's start-up in {folder}"),
                        wide: false,
                    },
                    everywhere(true),
                ]
            }
        }
    }

    /// The command that starts a worker whose first file is `unit`.
    fn spec(
        &self,
        unit: &UnitId,
        conversation: &Conversation,
        setting: &WorkerSetting,
    ) -> Result<Spec> {
        let folder = conversation.folder();
        std::fs::write(folder.file("named"), &self.named)
            .context("cannot write a file for pytest")?;
        let paths: Vec<_> = match self.suite.isolation {
            Isolation::Worker => self
                .folders
                .iter()
                .map(|folder| self.path_argument(folder))
                .collect(),
            Isolation::File => vec![self.path_argument(unit)],
        };
        let settings = json!({
            "folder": folder.path,
            "root": self.suite.root,
            "bases": self.folders,
            "arguments": self.arguments,
            "paths": paths,
        });
        Ok(plugin::add_to(
            setting.spec(&self.words, &self.suite.root),
            &setting.scratch,
        )?
        .args(["-p".into(), plugin::module("worker")])
        .args(paths)
        .env("SHARDWATCH_PYTEST", settings.to_string())
        .env("PYTEST_XDIST_WORKER", format!("gw{}", setting.slot))
        .env("PYTEST_XDIST_WORKER_COUNT", setting.slots.to_string())
        .env("PYTEST_XDIST_TESTRUNUID", &self.run_id)
        .channel(Channel::NamedWithOutput {
            messages: folder.file("events"),
            output: folder.file("output"),
        }))
    }

    /// A path for pytest's command line. It is absolute, for a wrapper that changes folder, unless
    /// pytest would take part of that for a test's name.
    fn path_argument(&self, path: &str) -> String {
        let absolute = files::clean(&self.suite.root.join(path)).into_string();
        if absolute.contains('[') || absolute.contains("::") {
            UnitId::from(path).as_argument()
        } else {
            absolute
        }
    }
}

impl Runner for PytestRunner {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(PytestSession {
            runner: self,
            setting,
            conversation: None,
            imported: HashSet::new(),
            unit: None,
            known: None,
            collection: None,
            alias: None,
            awaits_successor: false,
        })
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::ONE_TEST
    }

    fn failure_sets_exit_status(&self) -> bool {
        false
    }
}

struct PytestSession<'a> {
    runner: &'a PytestRunner,
    setting: WorkerSetting,
    conversation: Option<Conversation>,
    /// A process imports a file once, so it cannot run one of these afresh.
    imported: HashSet<UnitId>,
    /// The latest unit, its tests as another process listed them, and where this one has them.
    unit: Option<UnitId>,
    known: Option<Rc<[TestName]>>,
    collection: Option<Collection>,
    /// The name that the running test has in this process, if that is not its planned one.
    alias: Option<TestName>,
    /// The last test was torn down for a successor, which has not been asked for.
    awaits_successor: bool,
}

impl PytestSession<'_> {
    fn open(
        &mut self,
        unit: &UnitId,
        known: Option<Rc<[TestName]>>,
        needs: &Needs,
    ) -> Result<Step> {
        let mut action = Action::Continue;
        if self.conversation.is_none() {
            let start_up_needs = self.runner.start_up_needs(unit);
            if let Some(need) = start_up_needs
                .iter()
                .find(|need| needs.banned.contains(&need.what))
            {
                return Ok(Step::answer([Event::Banned(need.what.clone())]));
            }
            let conversation = Conversation::new(
                &self.setting,
                start_up_needs,
                plugin::cannot_start(&self.runner.words),
            )?;
            action = Action::Start(self.runner.spec(unit, &conversation, &self.setting)?);
            self.conversation = Some(conversation);
        }
        self.imported.insert(unit.clone());
        self.unit = Some(unit.clone());
        self.known = known;
        self.collection = None;
        Ok(Step {
            action,
            ..self.send(Order::Collect { unit, needs })?
        })
    }

    fn run(&mut self, test: &Subject, next: Option<&Subject>, needs: &Needs) -> Result<Step> {
        let find = |test: &Subject| self.collection.as_ref()?.find(test.name()?);
        let Some((index, name_here)) = find(test) else {
            return Ok(Step::answer([Event::NotFound]));
        };
        let alias = (Some(name_here) != test.name()).then(|| name_here.clone());
        let next = next.and_then(find).map(|(index, _)| index);
        let mut step = self.send(Order::Run { index, next, needs })?;
        self.alias = alias;
        self.awaits_successor = next.is_some();
        step.events.push(Event::Started(0));
        Ok(step)
    }

    fn leave(&mut self, next: &UnitId, had_red: bool) -> Result<Step> {
        let changes_folder = self
            .unit
            .as_ref()
            .is_some_and(|unit| unit.path().parent() != next.path().parent());
        if self.imported.contains(next) {
            self.send(Order::Exit { had_red })
        } else if changes_folder || self.awaits_successor {
            self.send(Order::Leave { next })
        } else {
            Ok(Step::answer([]))
        }
    }

    fn send(&mut self, order: Order<'_>) -> Result<Step> {
        let Some(conversation) = &mut self.conversation else {
            return Ok(Step::answer([]));
        };
        self.alias = None;
        self.awaits_successor = false;
        conversation.send(order)?;
        Ok(Step {
            action: Action::Continue,
            events: Vec::new(),
        })
    }

    fn mention_alias(&self, output: &mut String) {
        if let Some(alias) = &self.alias {
            output.insert_str(0, &format!("(in this process its id was {alias})\n"));
        }
    }
}

impl Session for PytestSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        match request {
            Request::Open { unit, known, needs } => self.open(unit, known.clone(), needs),
            Request::Run {
                tests, next, needs, ..
            } => self.run(&tests[0], next.as_ref(), needs),
            Request::Leave { next, had_red } => self.leave(next, *had_red),
            Request::Exit { had_red } => self.send(Order::Exit { had_red: *had_red }),
        }
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        let Some(conversation) = &mut self.conversation else {
            return Vec::new();
        };
        let event = match event {
            TreeEvent::Exited(termination) => {
                TreeEvent::Exited(conversation.behind_wrapper(termination))
            }
            other => other,
        };
        let mut events = Vec::new();
        for mut event in batch::decode(conversation, event) {
            match &mut event {
                Event::Listed { tests, .. } => {
                    self.collection = Some(Collection::new(
                        self.known.as_deref().unwrap_or(tests),
                        tests,
                    ));
                    if self.known.is_none() {
                        events.push(event);
                    }
                    events.push(Event::Opened);
                    continue;
                }
                Event::Finished { output, .. } => self.mention_alias(output),
                _ => {}
            }
            events.push(event);
        }
        events
    }

    fn position(&mut self, _member: Option<ProcessId>) -> Position {
        let mut position = match &mut self.conversation {
            Some(conversation) => batch::Decoder::position(conversation),
            None => Position::new(Phase::StartUp, String::new()),
        };
        self.mention_alias(&mut position.output);
        position
    }
}
