//! Follows each run of ctest that a line's output shows.

use std::collections::VecDeque;
use std::rc::Rc;

use shardwatch_reports::text;
use shardwatch_watchdog::{Branch, Capture, Glimpse, ProcessId, is_alive};

use super::build_tool;
use super::children::{self, Pairing, Writers};
use super::console::{self, Said, Verdict};
use super::plan::Plan;
use super::results;
use super::runs::Runs;
use crate::api::{Event, HarnessId, JobId, JobStart, MemberEvent, MemberId, TestKey};
use crate::model::UnitId;
use crate::output::signals;
use crate::support::watching::{Look, Members, Watcher};

/// What ctest exits with if any test has failed or not run.
const TESTS_FAILED: i32 = 8;
/// A verdict quotes the test's patterns, each on a line.
const LONGEST_VERDICT: usize = 64 << 10;
/// A test that has had no process for so many looks has ended, and something holds its output.
const LOOKS_FOR_A_PROCESS: usize = 3;

pub(crate) struct CTestWatcher {
    /// A ctest that is not steered has neither of these.
    plan: Option<Rc<Plan>>,
    harness: Option<HarnessId>,
    output: Capture,
    runs: Option<Runs>,
    /// The tests that have started and not ended, the oldest first.
    open: Vec<OpenTest>,
    /// An open test's position, and the start of its verdict.
    unfinished_verdict: Option<(usize, String)>,
    /// Lines in the latest test's output that look like ctest's. `--output-on-failure` prints them.
    imitations: VecDeque<String>,
    has_complained: bool,
    /// The line's status is that of make or ninja.
    pub is_behind_a_build_tool: bool,
    pairing: Pairing,
    writers: Writers,
}

struct OpenTest {
    job: JobId,
    number: usize,
    name: String,
    unit: UnitId,
    /// Counts this one. Only `--repeat` gives a test more.
    runs: usize,
    remark: Option<String>,
    has_limit: bool,
    looks_without_process: usize,
}

impl CTestWatcher {
    /// Tests' output goes into copies of `output`.
    pub(crate) fn unsteered(output: Capture) -> Self {
        Self {
            plan: None,
            harness: None,
            output,
            runs: None,
            open: Vec::new(),
            unfinished_verdict: None,
            imitations: VecDeque::new(),
            has_complained: false,
            is_behind_a_build_tool: false,
            pairing: Pairing::default(),
            writers: Writers::default(),
        }
    }

    pub(super) fn steered(harness: HarnessId, plan: Rc<Plan>, output: Capture) -> Self {
        Self {
            plan: Some(plan),
            harness: Some(harness),
            ..Self::unsteered(output)
        }
    }

    fn open_run(&mut self, folder: &str, members: &mut Members) {
        let runs = self.runs.get_or_insert_with(|| {
            let steered = self.harness.clone();
            Runs::new(steered.unwrap_or_else(|| members.new_harness()))
        });
        runs.add(folder, self.plan.as_ref().map(|plan| plan.settings.clone()));
    }

    fn close_run(&mut self) {
        if let Some(runs) = &mut self.runs {
            runs.unfinished = runs.unfinished.saturating_sub(1);
        }
        self.runs
            .take_if(|runs| runs.unfinished == 0 && self.open.is_empty());
    }

    fn start(&mut self, number: usize, name: &str, members: &mut Members) {
        let Some(all) = &mut self.runs else {
            return;
        };
        let planned = self
            .plan
            .as_ref()
            .and_then(|plan| plan.unit_of(number, name));
        let unit = planned.unwrap_or_else(|| all.unit_of(number, name));
        let runs = all.count_start(&unit);
        let job = members.begin_job(JobStart {
            harness: all.harness.clone(),
            test: TestKey {
                unit: unit.clone(),
                name: None,
            },
            is_retry: runs > 1,
        });
        self.open.push(OpenTest {
            job,
            number,
            name: name.into(),
            unit,
            runs,
            remark: None,
            has_limit: false,
            looks_without_process: 0,
        });
    }

    fn begin_verdict(&mut self, number: usize, rest: &str, members: &mut Members) {
        // Runs that are at work together have the same numbers, and may have the same names.
        let likeness = |position: &usize| {
            let test = &self.open[*position];
            let after_name = rest.strip_prefix(&test.name);
            let has_the_name = after_name.is_some_and(|after| after.starts_with(' '));
            let has_lost_process = members
                .processes_of(test.job)
                .is_some_and(|branch| !is_alive(branch.root));
            (has_the_name, has_lost_process)
        };
        let numbered =
            (0..self.open.len()).filter(|position| self.open[*position].number == number);
        if let Some(position) = numbered.max_by_key(likeness) {
            let text = rest.strip_prefix(&self.open[position].name).unwrap_or(rest);
            self.take_verdict(position, text.into(), members);
        }
    }

    fn take_verdict(&mut self, position: usize, text: String, members: &mut Members) {
        match console::verdict(&text) {
            Some((verdict, seconds)) => {
                let test = self.open.remove(position);
                self.end(&test, verdict, seconds, members);
            }
            None if text.len() < LONGEST_VERDICT => {
                self.unfinished_verdict = Some((position, text))
            }
            None => {}
        }
    }

    fn end(&mut self, test: &OpenTest, verdict: Verdict, seconds: f64, members: &mut Members) {
        let output = self.output_of(test);
        if verdict == Verdict::Passed
            && let Some(signal) = signals::last_fault(&output)
        {
            let note = signals::note_on_a_pass(&test.unit, &signal);
            members.events.push(Event::note(note));
        }
        let mut settings = self.runs.iter().flat_map(Runs::settings);
        let may_be_retried = settings.any(|settings| settings.repeats_after(&verdict, test.runs));
        let remark = test.remark.as_deref().unwrap_or("it gives no reason");
        let mut end = results::job_end(verdict, seconds, &test.unit, output, remark);
        end.may_be_retried = may_be_retried;
        members.end_job(test.job, end);
    }

    fn output_of(&mut self, test: &OpenTest) -> String {
        let mut output = self.output.fresh();
        let take = |line: &[u8]| {
            output.push(line);
            let line = String::from_utf8_lossy(line);
            let line = text::plain(line.trim_end_matches('\n'));
            if console::read(&line).is_some() {
                self.imitations.push_back(line.into());
            }
        };
        if let Some(runs) = &mut self.runs {
            runs.read_output(test.number, &test.name, take);
        }
        output.take()
    }

    /// Gives a test whose process has gone one of those that keep ctest waiting for it.
    fn adopt_leftovers(&self, look: &Look, ctests: &[ProcessId], members: &mut Members) {
        let root_of = |test: &OpenTest| Some(members.processes_of(test.job)?.root);
        let is_bereft = |test: &&OpenTest| {
            test.looks_without_process >= LOOKS_FOR_A_PROCESS
                && root_of(test).is_none_or(|root| look.branch(root).is_empty())
        };
        let bereft: Vec<_> = self.open.iter().filter(is_bereft).collect();
        if bereft.is_empty() {
            return;
        }
        let taken: Vec<_> = self.open.iter().filter_map(root_of).collect();
        let leftovers = ctests
            .iter()
            .flat_map(|ctest| children::holding_output(look, *ctest));
        let leftovers = leftovers.filter(|process| !taken.contains(process));
        for (test, process) in bereft.into_iter().zip(leftovers) {
            members.set_processes(test.job, Branch::of(process));
        }
    }

    /// ctest says why it does not run a test right after the test's start. Under `-V`, numbered
    /// lines may come first.
    fn take_remark(&mut self, line: &str) {
        let is_remark = line.starts_with(char::is_alphabetic);
        if let Some(test) = self.open.last_mut().filter(|_| is_remark) {
            test.remark.get_or_insert_with(|| line.into());
        }
    }
}

impl Watcher for CTestWatcher {
    fn is_open(&self) -> bool {
        self.runs.is_some()
    }

    fn hear(&mut self, line: &str, members: &mut Members) {
        if let Some((position, start)) = self.unfinished_verdict.take() {
            return self.take_verdict(position, format!("{start}\n{line}"), members);
        }
        let Some(said) = console::read(line) else {
            return self.take_remark(line);
        };
        if self
            .imitations
            .pop_front_if(|imitation| imitation == line)
            .is_some()
        {
            return;
        }
        self.imitations.clear();
        match said {
            Said::Opening(folder) => self.open_run(folder, members),
            Said::Start { number, name } => self.start(number, name, members),
            Said::End { number, rest } => self.begin_verdict(number, rest, members),
            Said::Summary => self.close_run(),
            Said::Complaint => self.has_complained = true,
        }
    }

    fn look(&mut self, look: &Look, members: &mut Members) {
        let Some(runs) = &mut self.runs else {
            return;
        };
        let ctests = runs.find_processes(look, &members.sightings);
        let Some(&first) = ctests.first() else {
            // One that has been killed prints no summary.
            let is_over = runs.have_been_seen() && look.is_quiet && self.open.is_empty();
            return drop(self.runs.take_if(|_| is_over));
        };
        let is_a_test = |process: &&Glimpse| ctests.contains(&process.parent);
        let mut children: Vec<_> = look.processes.iter().filter(is_a_test).collect();
        let mut unpaired = Vec::new();
        for test in &mut self.open {
            if members.harness_of(test.job).is_none() {
                members.set_harness(test.job, first);
            }
            if !std::mem::replace(&mut test.has_limit, true)
                && let Some(limit) = runs.limit_of(&test.unit)
            {
                members.limit_job(test.job, Some(limit), look.since_previous);
            }
            let root = members.processes_of(test.job).map(|branch| branch.root);
            let branch = root.map(|root| look.branch(root)).unwrap_or_default();
            test.looks_without_process += usize::from(branch.is_empty());
            unpaired.extend(root.is_none().then_some(test.job));
            children.retain(|child| Some(child.id) != root);
            if self.writers.has_progress(&branch) {
                members.tell(MemberId::Job(test.job), MemberEvent::Progress);
            }
        }
        let ids: Vec<_> = children.iter().map(|child| child.id).collect();
        for (job, id) in self.pairing.pair(&unpaired, &ids) {
            members.set_processes(job, Branch::of(id));
            if let Some(child) = children.iter().find(|child| child.id == id) {
                members.set_harness(job, child.parent);
            }
        }
        self.adopt_leftovers(look, &ctests, members);
    }

    fn blames_tests(&self, status: i32) -> bool {
        let is_passed_on =
            self.is_behind_a_build_tool && build_tool::FAILING_STATUSES.contains(&status);
        (status == TESTS_FAILED || is_passed_on) && !self.has_complained
    }
}
