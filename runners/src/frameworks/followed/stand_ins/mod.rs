//! Steers each ctest or nextest that a script starts by its name. A stand-in takes its place, has it
//! list its tests, and starts it for each round. `docs/design/following.md` says how.

mod call;
mod junit;
mod launchers;

use std::collections::BTreeMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::stand_in::{Envelope, Order, Report};
use shardwatch_watchdog::{ProcessId, Spec, is_alive};

use self::call::{Call, Stage};
use super::start::Script;
use crate::api::{Directive, Event, JobId, LineEvent, Position, RoundEnd, Suite, WorkerSetting};
use crate::command_line::line::Line;
use crate::frameworks::{cargo, ctest};
use crate::support::watching::{KeptFiles, Look, Members, Unlisted, plain_line};

pub(super) struct StandIns<'a> {
    script: &'a Script,
    setting: WorkerSetting,
    line_folder: Utf8PathBuf,
    calls: BTreeMap<ProcessId, Call>,
    /// The first line of each round, until it has been in the line's output too.
    echoes: Vec<String>,
    kept: KeptFiles,
}

impl<'a> StandIns<'a> {
    pub(super) fn new(script: &'a Script, setting: WorkerSetting, line_folder: &Utf8Path) -> Self {
        Self {
            script,
            kept: KeptFiles::new(script.scope, &setting.scratch),
            setting,
            line_folder: line_folder.to_owned(),
            calls: BTreeMap::new(),
            echoes: Vec::new(),
        }
    }

    /// Has what `spec` starts find them.
    pub(super) fn offer(&self, spec: Spec) -> Result<Spec> {
        launchers::add_to(spec, &self.line_folder, &self.setting.scratch)
    }

    /// Whether this `line` of the output begins a round that is heard through its stand-in.
    pub(super) fn take_echo(&mut self, line: &str) -> bool {
        let position = self.echoes.iter().position(|echo| echo == line);
        position.map(|at| self.echoes.swap_remove(at)).is_some()
    }

    /// A harness that is called while `is_in_a_test` is a part of that test.
    pub(super) fn take_report(
        &mut self,
        Envelope { stand_in, report }: Envelope,
        is_in_a_test: bool,
        members: &mut Members,
    ) -> Result<()> {
        members.events.push(Event::Line(LineEvent::Printed));
        match report {
            Report::Called(typed) => self.take_call(stand_in, *typed, is_in_a_test, members),
            Report::Answered => self.take_answers(stand_in, members),
            Report::Unanswered { position, status } => match self.calls.remove(&stand_in) {
                Some(call) if call.has_shown(position) => call.order(&Order::Exit(status)),
                Some(call) => call.leave_as_typed(),
                None => Ok(()),
            },
            Report::Printed {
                lines,
                is_in_a_line,
            } => self.take_output(stand_in, &lines, is_in_a_line, members),
            Report::Ended {
                status,
                was_signalled,
            } => {
                self.end_round(stand_in, (!was_signalled).then_some(status), members);
                Ok(())
            }
        }
    }

    fn take_call(
        &mut self,
        stand_in: ProcessId,
        typed: Spec,
        is_in_a_test: bool,
        members: &mut Members,
    ) -> Result<()> {
        let line = Line::within_a_script(&typed);
        let mut call = Call::new(&self.line_folder, stand_in, typed, members.new_harness())?;
        // The harness itself will say what is wrong with its words.
        let unlisted = (!is_in_a_test).then(|| self.read(&line).ok().flatten());
        let Some(unlisted) = unlisted.flatten() else {
            return call.leave_as_typed();
        };
        let kind = unlisted.kind();
        members.sightings.add_line(Line { kind, ..line });
        call.ask(unlisted)?;
        self.calls.insert(stand_in, call);
        Ok(())
    }

    /// `None` if the `line` cannot be steered.
    fn read(&mut self, line: &Line) -> Result<Option<Box<dyn Unlisted>>> {
        let suite = Suite {
            command: line.command.clone(),
            env: line.variables.clone(),
            line: Some(line.clone()),
            ..self.script.suite.clone()
        };
        match ctest::follow::unlisted(&suite, &mut self.kept)? {
            Some(ctest) => Ok(Some(ctest)),
            None => cargo::follow::unlisted(&suite, &self.script.cargo_project, &mut self.kept),
        }
    }

    /// With no test, the harness's own options say whether that is a failure.
    fn take_answers(&mut self, stand_in: ProcessId, members: &mut Members) -> Result<()> {
        let Some(mut call) = self.calls.remove(&stand_in) else {
            return Ok(());
        };
        let planned = call.read_answers().map(|own| (own.plan(), own));
        let Some((listing, steering)) = planned.ok().filter(|(own, _)| !own.tests.is_empty())
        else {
            return call.leave_as_typed();
        };
        members.events.push(Event::Line(LineEvent::Planned {
            stand_in,
            harness: call.harness.clone(),
            listing,
            repeats_failures: steering.repeats_failures(),
        }));
        call.stage = Stage::Steered(steering, None);
        self.calls.insert(stand_in, call);
        Ok(())
    }

    fn take_output(
        &mut self,
        stand_in: ProcessId,
        lines: &[String],
        is_in_a_line: bool,
        members: &mut Members,
    ) -> Result<()> {
        let Some(call) = self.calls.get_mut(&stand_in) else {
            return Ok(());
        };
        call.has_printed_since_look = true;
        if let Some(watcher) = call.watcher() {
            for line in lines {
                let line = plain_line(line);
                let was_open = watcher.is_open();
                watcher.hear(&line, members);
                if watcher.is_open() && !was_open {
                    self.echoes.push(line.into_owned());
                }
            }
            if !is_in_a_line {
                watcher.pause(false, members);
            }
        }
        call.order(&Order::GoOn)
    }

    /// There is no `status` if the stand-in is ending too.
    fn end_round(&mut self, stand_in: ProcessId, status: Option<i32>, members: &mut Members) {
        let Some(call) = self.calls.get_mut(&stand_in) else {
            return;
        };
        if let Stage::Steered(_, watcher) = &mut call.stage
            && let Some(mut watcher) = watcher.take()
        {
            watcher.pause(true, members);
            let end = match status {
                None => RoundEnd::Abandoned,
                Some(0) => RoundEnd::Success,
                Some(status) if watcher.blames_tests(status) => RoundEnd::FailedTests,
                Some(_) => RoundEnd::Other,
            };
            if matches!(end, RoundEnd::Other | RoundEnd::Abandoned) {
                call.distrust_junit();
            }
            call.failing_status = status.filter(|own| *own != 0).or(call.failing_status);
            members.events.push(Event::Line(LineEvent::RoundEnded {
                stand_in,
                harness: call.harness.clone(),
                end,
            }));
        }
        if status.is_none() {
            self.calls.remove(&stand_in);
        }
    }

    /// Says whether the process is one of these stand-ins.
    pub(super) fn direct(&mut self, stand_in: ProcessId, directive: &Directive) -> Result<bool> {
        let Some(call) = self.calls.get_mut(&stand_in) else {
            return Ok(false);
        };
        match directive {
            Directive::Work(treatments, _) => call.start(treatments, &self.setting)?,
            Directive::Dismiss { is_green } => {
                let partial = call.complete_junit();
                self.script.partial_junits.borrow_mut().extend(partial);
                let status = call.failing_status.filter(|_| !is_green);
                call.order(&Order::Exit(status.unwrap_or(0)))?;
                self.calls.remove(&stand_in);
            }
            _ => {}
        }
        Ok(true)
    }

    pub(super) fn is_any_at_work(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Gives each watcher the `look` with no harness but its own. Returns that with none of theirs.
    pub(super) fn look(&mut self, look: &Look, members: &mut Members) -> Look {
        let mut dead = Vec::new();
        for (stand_in, call) in &mut self.calls {
            if std::mem::replace(&mut call.was_seen_dead, !is_alive(*stand_in)) {
                dead.push(*stand_in);
            }
            let is_quiet = !std::mem::take(&mut call.has_printed_since_look);
            if let Some(watcher) = call.watcher() {
                let branch = look.branch(*stand_in);
                let own = look.with_harnesses(|id| branch.iter().any(|own| own.id == id));
                watcher.look(&Look { is_quiet, ..own }, members);
            }
        }
        for stand_in in dead {
            self.end_round(stand_in, None, members);
        }
        let steered = Vec::from_iter(self.calls.keys().flat_map(|id| look.branch(*id)));
        look.with_harnesses(|id| steered.iter().all(|other| other.id != id))
    }

    pub(super) fn position(&mut self, job: JobId) -> Option<Position> {
        let mut calls = self.calls.values_mut();
        calls.find_map(|call| call.watcher()?.position(job))
    }
}
