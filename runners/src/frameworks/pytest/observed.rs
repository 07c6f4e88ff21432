//! Runs a user's own command for `bisect`, and follows each pytest process below it.
//!
//! Each of them loads `observer.py` and says what it is doing. A command in which none does is a
//! black box.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Deserialize;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Channel, Lines, ProcessId, Termination, TreeEvent, is_alive};

use super::setup::plugin::{self, USAGE_ERROR};
use crate::api::{
    Action, Event, MemberChange, Position, ProcessFolder, Request, RequestEnd, RequestSize,
    RunEvent, Runner, Session, Step, WorkerSetting,
};
use crate::model::{TestName, UnitId};
use crate::output::faulthandler::Dump;
use crate::paths::files;

/// What a shell exits with when it cannot run or find a program.
const SHELL_REFUSALS: [i32; 2] = [126, 127];

/// A runner whose session answers any request by starting the command.
pub struct ObservedCommand {
    /// The lane's folder, which units are relative to, and the folder that the command runs in.
    root: Utf8PathBuf,
    folder: Utf8PathBuf,
    words: Vec<String>,
    /// The tests to keep by file, or `None` for all.
    kept_tests: Option<BTreeMap<Utf8PathBuf, BTreeSet<TestName>>>,
    /// False once the command has turned out to lose our plugin on the way to pytest.
    takes_plugin: Cell<bool>,
    has_run: Cell<bool>,
    last_ending: RefCell<String>,
}

impl ObservedCommand {
    pub fn new(root: Utf8PathBuf, folder: Utf8PathBuf) -> Self {
        Self {
            root,
            folder,
            words: Vec::new(),
            kept_tests: None,
            takes_plugin: Cell::new(true),
            has_run: Cell::new(false),
            last_ending: RefCell::default(),
        }
    }

    /// Sets the command for the next session and, unless all are to run, its tests.
    pub fn set(&mut self, words: Vec<String>, tests: Option<Vec<(&UnitId, &BTreeSet<TestName>)>>) {
        let by_file = |(unit, names): (&UnitId, &BTreeSet<_>)| {
            (files::clean(&self.root.join(unit.path())), names.clone())
        };
        self.kept_tests = tests.map(|tests| tests.into_iter().map(by_file).collect());
        self.words = words;
    }

    /// How the command ended the last time that it did so by itself.
    pub fn last_ending(&self) -> String {
        self.last_ending.borrow().clone()
    }
}

impl Runner for ObservedCommand {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(ObservedSession {
            command: self,
            setting,
            folder: None,
            is_first: !self.has_run.replace(true),
            lines: Lines::default(),
            output: Capture::unwatched(),
            members: Vec::new(),
            was_visible: false,
        })
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::COMMAND_LINE
    }
}

/// A line from `observer.py`.
#[derive(Deserialize)]
struct Message {
    pid: ProcessId,
    doing: Doing,
    file: Option<String>,
    test: Option<String>,
    /// In a process's first line: the signal that makes it write its stacks.
    signal: Option<i32>,
    seconds: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Doing {
    StartUp,
    Collection,
    Test,
    /// The current test has a time limit of its own.
    Limit,
    Idle,
    Exit,
}

/// One pytest process.
struct Member {
    dump: Dump,
    doing: Doing,
    /// It was dead at the last look. All that it said has been read since.
    was_dead: bool,
}

impl Member {
    fn is_in_a_file(&self) -> bool {
        matches!(self.doing, Doing::Collection | Doing::Test)
    }

    /// Its death by the crash that it wrote down, or else by `otherwise`.
    fn death(&self, otherwise: Termination) -> Event {
        let termination = self.dump.crash_since(0).unwrap_or(otherwise);
        Event::Member(self.dump.process, MemberChange::Died(termination))
    }
}

struct ObservedSession<'a> {
    command: &'a ObservedCommand,
    setting: WorkerSetting,
    folder: Option<ProcessFolder>,
    is_first: bool,
    lines: Lines,
    output: Capture,
    /// In the order in which they started. One is removed when its position has been taken.
    members: Vec<Member>,
    was_visible: bool,
}

impl ObservedSession<'_> {
    fn hear(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<()> {
        for line in self.lines.push(bytes).map_err(anyhow::Error::msg)? {
            let message: Message = serde_json::from_slice(&line)?;
            if let (Some(signal), Some(folder)) = (message.signal, &self.folder) {
                let file = Dump::open(&folder.file(&format!("stacks-{}", message.pid)))?;
                let dump = Dump {
                    process: message.pid,
                    signal,
                    interrupt: None,
                    file,
                };
                self.members.push(Member {
                    dump,
                    doing: message.doing,
                    was_dead: false,
                });
                self.was_visible = true;
            }
            let Some(member) = self
                .members
                .iter_mut()
                .find(|member| member.dump.process == message.pid)
            else {
                continue;
            };
            if message.doing != Doing::Limit {
                member.doing = message.doing;
            }
            events.push(Event::Member(message.pid, self.change(message)));
        }
        Ok(())
    }

    fn change(&self, message: Message) -> MemberChange {
        let unit = || {
            files::relative(
                &self.command.root,
                message.file.as_deref().unwrap_or_default(),
            )
            .into()
        };
        match message.doing {
            Doing::StartUp | Doing::Idle | Doing::Exit => MemberChange::Between,
            Doing::Collection => MemberChange::Collecting(unit()),
            Doing::Test => {
                MemberChange::Testing(unit(), message.test.as_deref().unwrap_or_default().into())
            }
            Doing::Limit => {
                let seconds = message.seconds.unwrap_or(0.0).min(1e9);
                MemberChange::Limit(Duration::try_from_secs_f64(seconds).unwrap_or_default())
            }
        }
    }

    fn conclude(&mut self, termination: Termination) -> Vec<Event> {
        let output = self.output.peek();
        let command = self.command;
        let abort = self
            .members
            .iter()
            .find_map(|member| member.dump.abort_behind(&termination));
        let termination = abort.unwrap_or(termination);
        if let Termination::NotStarted(error) | Termination::NoRoom(error) = termination {
            return vec![
                Event::Run(RunEvent::Rejected(error)),
                Event::Ended(RequestEnd::Exited { is_clean: false }),
            ];
        }
        command.last_ending.replace(format!(
            "{termination}: {}",
            text::last_lines(&output, 1).concat()
        ));
        // A wrapper that sets PYTHONPATH for itself leaves pytest asking for a plugin that it
        // cannot find.
        if !self.was_visible
            && output.contains(&plugin::module("tools.observer"))
            && command.takes_plugin.take()
        {
            return vec![Event::Ended(RequestEnd::FalseStart(
                "the command loses PYTHONPATH".into(),
            ))];
        }
        let mut events = Vec::new();
        let is_refusal =
            |code| SHELL_REFUSALS.contains(&code) || (self.was_visible && code == USAGE_ERROR);
        if self.is_first && termination.code().is_some_and(is_refusal) {
            events.push(Event::Run(RunEvent::Rejected(format!(
                "the command {termination}:\n{}",
                text::last_lines(&output, 6).join("\n")
            ))));
        }
        let is_clean = termination == Termination::SUCCESS;
        if !termination.is_crash() {
            events.extend(self.unreported_deaths(&termination));
            events.push(Event::Ended(RequestEnd::Exited { is_clean }));
        } else if let Some(victim) = self.members.iter().find(|member| member.is_in_a_file()) {
            let death = MemberChange::Died(termination);
            events.push(Event::Member(victim.dump.process, death));
            events.push(Event::Ended(RequestEnd::Exited { is_clean }));
        } else {
            events.push(Event::Ended(RequestEnd::Died(termination)));
        }
        events
    }

    /// The members that died in a file, once the command has exited with `status`. It may exit
    /// before `look_around` has seen them.
    fn unreported_deaths(&self, status: &Termination) -> Vec<Event> {
        let mut victims = self
            .members
            .iter()
            .filter(|member| member.is_in_a_file() && !is_alive(member.dump.process));
        let has_survivor = self
            .members
            .iter()
            .any(|member| member.doing == Doing::Exit);
        if has_survivor {
            // A pytest that came to its end, such as xdist's controller, has chosen the status,
            // which then says nothing of how the others died.
            victims
                .map(|victim| victim.death(Termination::Lost))
                .collect()
        } else {
            // The status is the victim's own, unless a wrapper has put it in place of a signal.
            let death = victims.next().map(|victim| victim.death(status.clone()));
            Vec::from_iter(death)
        }
    }
}

impl Session for ObservedSession<'_> {
    fn request(&mut self, _request: &Request) -> Result<Step> {
        let command = self.command;
        let folder = self.folder.insert(self.setting.folder()?);
        std::fs::write(
            folder.file("keep"),
            serde_json::to_vec(&command.kept_tests)?,
        )?;
        let mut spec = self.setting.spec(&command.words, &command.folder);
        if command.takes_plugin.get() {
            let mut plugins = Vec::from_iter(
                spec.lookup("PYTEST_PLUGINS")
                    .filter(|names| !names.is_empty()),
            );
            plugins.push(plugin::module("tools.observer"));
            spec = plugin::add_to(spec, &self.setting.scratch)?
                .env("PYTEST_PLUGINS", plugins.join(","))
                .env("SHARDWATCH_OBSERVER", folder.path.as_str());
        }
        Ok(Step {
            action: Action::Start(spec.channel(Channel::Named(folder.file("events"))).into()),
            events: Vec::new(),
        })
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        let mut events = Vec::new();
        match event {
            TreeEvent::Output(bytes) => self.output.push(&bytes),
            TreeEvent::Message(bytes) => {
                if let Err(error) = self.hear(&bytes, &mut events) {
                    events.push(Event::Ended(RequestEnd::Garbled(format!(
                        "sent an event that cannot be read: {error}"
                    ))));
                }
            }
            TreeEvent::Exited(termination) => return self.conclude(termination),
        }
        events
    }

    /// Notices the death of a process such as an xdist worker, whose status only its parent knows.
    fn look_around(&mut self) -> Vec<Event> {
        let is_alone = self.members.len() == 1;
        let mut events = Vec::new();
        self.members.retain_mut(|member| {
            let id = member.dump.process;
            if !member.was_dead {
                member.was_dead = !is_alive(id);
            } else if !member.is_in_a_file() {
                events.push(Event::Member(id, MemberChange::Gone));
                return false;
            } else if !is_alone {
                // The command's own process is left to be reported with its exit, which says more.
                events.push(member.death(Termination::Lost));
            }
            true
        });
        events
    }

    fn position(&mut self, member: Option<ProcessId>) -> Position {
        let index = self
            .members
            .iter()
            .position(|known| Some(known.dump.process) == member);
        let member = index.map(|index| self.members.remove(index));
        let phase = match member.as_ref().map(|member| member.doing) {
            Some(Doing::Collection) => Phase::Collection,
            None if self
                .members
                .iter()
                .any(|member| member.doing == Doing::StartUp) =>
            {
                Phase::StartUp
            }
            None if self.was_visible => Phase::Exit,
            _ => Phase::Call,
        };
        // Where tests run side by side, the output cannot be told apart.
        let output = if self.was_visible {
            String::new()
        } else {
            self.output.peek()
        };
        let dump = member
            .as_ref()
            .or(self.members.last())
            .map(|member| member.dump.clone());
        Position {
            dump,
            ..Position::new(phase, output)
        }
    }
}
