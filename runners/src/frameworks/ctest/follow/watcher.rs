//! Follows each run of ctest that a line's output shows.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use camino::Utf8PathBuf;
use shardwatch_reports::text;
use shardwatch_watchdog::{Branch, Capture, ProcessId};

use super::children::{self, Pairing, Writers};
use super::console::{self, Said, Verdict};
use super::log::Log;
use super::plan::Plan;
use super::results;
use super::settings::Settings;
use crate::api::{Event, HarnessId, JobId, JobStart, MemberEvent, MemberId, TestKey};
use crate::model::UnitId;
use crate::output::signals;
use crate::support::watching::{Look, Members, Watcher};

/// What ctest exits with if any test has failed or not run.
const TESTS_FAILED: i32 = 8;
/// A verdict quotes the test's patterns, each on a line.
const LONGEST_VERDICT: usize = 64 << 10;

pub(crate) struct CTestWatcher {
    /// With none, the line is not steered.
    plan: Option<Rc<Plan>>,
    output: Capture,
    run: Option<Run>,
    /// The tests that have started and not ended, the oldest first.
    open: Vec<OpenTest>,
    /// An open test's position, and the start of its verdict.
    unfinished_verdict: Option<(usize, String)>,
    /// Lines in the latest test's output that look like ctest's. `--output-on-failure` prints them.
    imitations: VecDeque<String>,
    has_complained: bool,
    pairing: Pairing,
    writers: Writers,
}

/// One run of ctest.
struct Run {
    harness: HarnessId,
    folder: Utf8PathBuf,
    log: Option<Log>,
    process: Option<ProcessId>,
    settings: Option<Rc<Settings>>,
    /// By name: the numbers of the tests that have it, where there is no plan.
    numbers: HashMap<String, Vec<usize>>,
    /// By a test's number.
    starts: HashMap<usize, usize>,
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
}

impl CTestWatcher {
    /// Tests' output goes into copies of `output`.
    pub(crate) fn unsteered(output: Capture) -> Self {
        Self::new(None, output)
    }

    pub(super) fn new(plan: Option<Rc<Plan>>, output: Capture) -> Self {
        Self {
            plan,
            output,
            run: None,
            open: Vec::new(),
            unfinished_verdict: None,
            imitations: VecDeque::new(),
            has_complained: false,
            pairing: Pairing::default(),
            writers: Writers::default(),
        }
    }

    fn open_run(&mut self, folder: &str, members: &mut Members) {
        self.run = Some(Run {
            harness: match self.plan {
                Some(_) => HarnessId::steered(),
                None => members.new_harness(),
            },
            folder: folder.into(),
            log: None,
            process: None,
            settings: self.plan.as_ref().map(|plan| plan.settings.clone()),
            numbers: HashMap::new(),
            starts: HashMap::new(),
        });
    }

    fn start(&mut self, number: usize, name: &str, members: &mut Members) {
        let Some(run) = &mut self.run else {
            return;
        };
        if run.log.is_none() {
            run.log = Log::open(&run.folder);
        }
        let planned = self
            .plan
            .as_ref()
            .and_then(|plan| plan.unit_of(number, name));
        let unit = planned.unwrap_or_else(|| run.unit_of(number, name));
        let runs = run.starts.entry(number).or_default();
        *runs += 1;
        let runs = *runs;
        let job = members.begin_job(JobStart {
            harness: run.harness.clone(),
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
        });
    }

    fn begin_verdict(&mut self, number: usize, rest: &str, members: &mut Members) {
        if let Some(position) = self.open.iter().rposition(|test| test.number == number) {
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
        let settings = self.run.as_ref().and_then(|run| run.settings.as_ref());
        let may_be_retried =
            settings.is_some_and(|settings| settings.repeats_after(&verdict, test.runs));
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
        // A ctest on another machine has its log there.
        if let Some(log) = self.run.as_mut().and_then(|run| run.log.as_mut()) {
            log.read_output(test.number, &test.name, take);
        }
        output.take()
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

impl Run {
    /// Folders may each have a test of the same name.
    fn unit_of(&mut self, number: usize, name: &str) -> UnitId {
        let numbers = self.numbers.entry(name.into()).or_default();
        if !numbers.contains(&number) {
            numbers.push(number);
        }
        match numbers.iter().position(|other| *other == number) {
            Some(position @ 1..) => format!("{name} #{}", position + 1).into(),
            _ => name.into(),
        }
    }

    fn find_process(&mut self, look: &Look) -> Option<ProcessId> {
        let mut processes = look.processes.iter();
        if !processes.any(|process| Some(process.id) == self.process && children::is_ctest(process))
        {
            let (process, command_line) = children::find_ctest(look)?;
            self.process = Some(process);
            self.settings
                .get_or_insert_with(|| Settings::guess(&self.folder, &command_line).into());
        }
        self.process
    }
}

impl Watcher for CTestWatcher {
    fn is_open(&self) -> bool {
        self.run.is_some()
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
            Said::Summary => drop(self.run.take_if(|_| self.open.is_empty())),
            Said::Complaint => self.has_complained = true,
        }
    }

    fn look(&mut self, look: &Look, members: &mut Members) {
        let Some(run) = &mut self.run else {
            return;
        };
        let Some(ctest) = run.find_process(look) else {
            return;
        };
        let mut children: Vec<_> = look.children_of(ctest).map(|child| child.id).collect();
        let mut unpaired = Vec::new();
        for test in &mut self.open {
            members.set_harness(test.job, ctest);
            if !std::mem::replace(&mut test.has_limit, true)
                && let Some(limit) = run
                    .settings
                    .as_ref()
                    .and_then(|settings| settings.limit_of(&test.unit))
            {
                members.limit_job(test.job, Some(limit), look.since_previous);
            }
            let Some(Branch { root, .. }) = members.processes_of(test.job) else {
                unpaired.push(test.job);
                continue;
            };
            children.retain(|child| *child != root);
            if self.writers.has_progress(&look.branch(root)) {
                members.tell(MemberId::Job(test.job), MemberEvent::Progress);
            }
        }
        for (job, child) in self.pairing.pair(&unpaired, &children) {
            members.set_processes(job, Branch::of(child));
        }
    }

    fn blames_tests(&self, status: i32) -> bool {
        status == TESTS_FAILED && !self.has_complained
    }
}
