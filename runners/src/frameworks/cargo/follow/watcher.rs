//! Follows each run of nextest that a line's output shows. nextest prints only ends, so a test's
//! start is learnt from the variables of its process.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexSet;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Branch, Capture, Glimpse, ProcessId};

use super::console::{self, Counts, Said, TestResult, Verdict};
use super::project::Project;
use super::results::Ended;
use crate::api::{Event, HarnessId, JobId, JobStart, MemberEvent, MemberId, Position, TestKey};
use crate::command_line::line::{Line, LineKind};
use crate::command_line::words::program_name;
use crate::frameworks::cargo::reading::invocation;
use crate::model::SuiteLimit;
use crate::support::watching::{Look, Members, Watcher};

/// What nextest exits with if a test has failed.
const TESTS_FAILED: i32 = 100;
/// A test whose process has gone for so many looks is one whose result nextest does not print.
const LOOKS_FOR_A_RESULT: usize = 3;
/// How long after its limit a test that is still there has shown that the limit is another's.
const LIMIT_SLACK: Duration = Duration::from_secs(1);

pub(crate) struct NextestWatcher {
    project: Rc<Project>,
    /// With none, each run is a new harness.
    steered: Option<HarnessId>,
    /// The id and the profile of the run that is about to start.
    header: (String, String),
    run: Option<Run>,
    /// What has been printed since the latest test's start, where nextest does not capture it.
    shared_output: Capture,
}

/// One run of nextest.
struct Run {
    harness: HarnessId,
    /// The times at which its profile may end a test, the shortest first. Which one holds for
    /// which test only nextest knows.
    limits: VecDeque<Duration>,
    running: HashMap<TestKey, Running>,
    /// The latest result, whose output may still be coming.
    ended: Option<(JobId, Ended)>,
    /// Tests that have ended with no line.
    unreported: IndexSet<TestKey>,
    passes: usize,
    failures: usize,
    shares_console: bool,
}

struct Running {
    job: JobId,
    process: ProcessId,
    began: Instant,
    /// Those that it has not outlived.
    limits: VecDeque<Duration>,
    looks_without_it: usize,
}

impl NextestWatcher {
    /// Tests' output goes into copies of `output`.
    pub(crate) fn new(project: Rc<Project>, steered: Option<HarnessId>, output: Capture) -> Self {
        Self {
            project,
            steered,
            header: Default::default(),
            run: None,
            shared_output: output,
        }
    }

    fn open_run(&mut self, members: &mut Members) {
        let (_, profile) = &self.header;
        let steered = self.steered.clone();
        self.run = Some(Run {
            harness: steered.unwrap_or_else(|| members.new_harness()),
            limits: self.project.limits(profile).into(),
            running: HashMap::new(),
            ended: None,
            unreported: IndexSet::new(),
            passes: 0,
            failures: 0,
            shares_console: false,
        });
    }

    /// Begins a job if the process is a test of this run that has none.
    fn meet(&mut self, child: &Glimpse, look: &Look, members: &mut Members) -> Option<()> {
        let run = self.run.as_mut()?;
        let origin = child.origin();
        let (run_id, _) = &self.header;
        origin
            .variable("NEXTEST_RUN_ID")
            .filter(|id| id == run_id)?;
        let binary = origin.variable("NEXTEST_BINARY_ID")?;
        let key = self
            .project
            .key(binary, origin.variable("NEXTEST_TEST_NAME")?);
        // The line about its previous try has yet to be heard.
        if run.running.contains_key(&key) {
            return None;
        }
        run.pass_on_result(members);
        let is_retry = origin
            .variable("NEXTEST_ATTEMPT")
            .is_some_and(|attempt| attempt != "1");
        let job = run.begin_job(key.clone(), is_retry, members);
        members.set_processes(job, Branch::of(child.id));
        members.set_harness(job, child.parent);
        let running = Running {
            job,
            process: child.id,
            began: Instant::now() - look.since_previous,
            limits: run.limits.clone(),
            looks_without_it: 0,
        };
        if !running.limits.is_empty() {
            running.tell_limit(members);
        }
        run.running.insert(key, running);
        Some(())
    }
}

impl Run {
    fn begin_job(&mut self, test: TestKey, is_retry: bool, members: &mut Members) -> JobId {
        self.unreported.shift_remove(&test);
        members.begin_job(JobStart {
            harness: self.harness.clone(),
            test,
            is_retry,
        })
    }

    fn take_result(
        &mut self,
        key: TestKey,
        result: TestResult<'_>,
        output: Capture,
        members: &mut Members,
    ) {
        let job = match self.running.remove(&key) {
            Some(running) => running.job,
            None => self.begin_job(key.clone(), result.is_retry, members),
        };
        self.ended = Some((job, Ended::new(key.unit, result, output)));
    }

    fn pass_on_result(&mut self, members: &mut Members) {
        if let Some((job, ended)) = self.ended.take() {
            let end = ended.into_job_end();
            let has_failed = !end.report.status.lets_process_succeed();
            self.passes += usize::from(!has_failed);
            self.failures += usize::from(has_failed && !end.may_be_retried);
            members.end_job(job, end);
        }
    }

    /// If all of the `failures` have been printed, the tests with no line have passed.
    fn close(&mut self, failures: usize, output: &Capture, members: &mut Members) {
        for (key, running) in std::mem::take(&mut self.running) {
            self.let_go(key, running.job, members);
        }
        if failures != self.failures {
            return;
        }
        for key in std::mem::take(&mut self.unreported) {
            let result = TestResult {
                binary: "",
                name: "",
                verdict: Verdict::Passed,
                seconds: 0.0,
                is_retry: false,
                is_last_try: true,
            };
            self.take_result(key, result, output.fresh(), members);
            self.pass_on_result(members);
        }
    }

    /// Says which of the tests that nextest has counted have no entry.
    fn notes(&self, counts: &Counts) -> Vec<String> {
        let unseen = (counts.passes + counts.failures).saturating_sub(self.passes + self.failures);
        let mut notes = Vec::new();
        if unseen > 0 {
            let tests = text::counted(unseen, "test");
            notes.push(format!(
                "nextest has not printed the results of {tests}, which have no entry; leave out its --status-level"
            ));
        }
        if counts.not_reached > 0 {
            let tests = text::counted(counts.not_reached, "test");
            notes.push(format!(
                "nextest has stopped before {tests}, which have no entry; --no-fail-fast runs them"
            ));
        }
        notes
    }

    fn let_go(&mut self, key: TestKey, job: JobId, members: &mut Members) {
        members.forget(job);
        members.tell(MemberId::Job(job), MemberEvent::Left);
        self.unreported.insert(key);
    }

    fn look_after_running(&mut self, look: &Look, members: &mut Members) {
        for running in self.running.values_mut() {
            if !look
                .processes
                .iter()
                .any(|process| process.id == running.process)
            {
                running.looks_without_it += usize::from(look.is_quiet);
                continue;
            }
            let age = running.began.elapsed();
            if running
                .limits
                .pop_front_if(|limit| age > *limit + LIMIT_SLACK)
                .is_some()
            {
                running.tell_limit(members);
            }
        }
        let is_gone =
            |_: &TestKey, running: &mut Running| running.looks_without_it >= LOOKS_FOR_A_RESULT;
        for (key, running) in Vec::from_iter(self.running.extract_if(is_gone)) {
            self.let_go(key, running.job, members);
        }
    }
}

impl Running {
    fn tell_limit(&self, members: &mut Members) {
        let limit = |after: &Duration| SuiteLimit::new(after.as_secs_f64(), "slow-timeout", false);
        members.limit_job(
            self.job,
            self.limits.front().map(limit),
            self.began.elapsed(),
        );
    }
}

impl Watcher for NextestWatcher {
    fn is_open(&self) -> bool {
        self.run.is_some()
    }

    fn hear(&mut self, line: &str, members: &mut Members) {
        let shares_console = self.run.as_ref().is_some_and(|run| run.shares_console);
        let said = console::read(line, shares_console);
        let Some(run) = &mut self.run else {
            return match said {
                Some(Said::Header { run_id, profile }) => {
                    self.header = (run_id.into(), profile.into())
                }
                Some(Said::Starting) => self.open_run(members),
                _ => {}
            };
        };
        let ended = run.ended.as_mut().map(|(_, ended)| ended);
        match (said, ended) {
            (Some(Said::Heading { is_indented }), Some(ended)) => ended.take_heading(is_indented),
            (None | Some(Said::Header { .. } | Said::Starting), Some(ended)) => ended.hear(line),
            (None, None) if shares_console => {
                self.shared_output.push(format!("{line}\n").as_bytes())
            }
            (Some(Said::Result(result)), _) => {
                run.pass_on_result(members);
                let key = self.project.key(result.binary, result.name);
                let fresh = self.shared_output.fresh();
                let output = std::mem::replace(&mut self.shared_output, fresh);
                run.take_result(key, result, output, members);
            }
            (Some(Said::Summary(counts)), _) => {
                run.pass_on_result(members);
                run.close(counts.failures, &self.shared_output, members);
                // A steered line has a plan, in which each test has its entry.
                if self.steered.is_none() {
                    let notes = run.notes(&counts).into_iter();
                    members.events.extend(notes.map(Event::note));
                }
                self.run = None;
            }
            (said, _) => {
                run.pass_on_result(members);
                run.shares_console |= said == Some(Said::Start);
            }
        }
    }

    /// nextest writes a result together with the first heading of its output.
    fn pause(&mut self, is_final: bool, members: &mut Members) {
        if let Some(run) = &mut self.run
            && (is_final
                || run
                    .ended
                    .as_ref()
                    .is_some_and(|(_, ended)| !ended.may_go_on()))
        {
            run.pass_on_result(members);
        }
    }

    fn look(&mut self, look: &Look, members: &mut Members) {
        self.pause(look.is_quiet, members);
        let Some(run) = &mut self.run else {
            return;
        };
        run.look_after_running(look, members);
        let known: Vec<_> = run
            .running
            .values()
            .map(|running| running.process)
            .collect();
        let is_nextest = |process: &&Glimpse| program_name(&process.name) == "cargo-nextest";
        for nextest in look.processes.iter().filter(is_nextest) {
            if self.steered.is_none() {
                members.sightings.add(nextest, as_steered);
            }
            for child in look
                .children_of(nextest.id)
                .filter(|child| !known.contains(&child.id))
            {
                self.meet(child, look, members);
            }
        }
    }

    fn blames_tests(&self, status: i32) -> bool {
        status == TESTS_FAILED
    }

    fn position(&self, job: JobId) -> Option<Position> {
        let (_, ended) = self
            .run
            .as_ref()?
            .ended
            .as_ref()
            .filter(|(own, _)| *own == job)?;
        let end = ended.clone().into_job_end();
        Some(Position {
            report: end.report,
            ..Position::new(Phase::Call, end.output)
        })
    }
}

/// The `line` of a nextest that a script has started, if it can be steered.
fn as_steered(line: Line) -> Option<Line> {
    let kind = LineKind::Nextest;
    invocation::runs_test_targets(&line.command).then_some(Line { kind, ..line })
}
