//! Shows that work is going on, and what: a bar on a terminal, and a heartbeat elsewhere.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use shardwatch_reports::{Counts, text};

const REDRAW: Duration = Duration::from_millis(100);
/// A heartbeat comes after this much silence, and less often as a long run goes on.
const HEARTBEAT: Duration = Duration::from_secs(10);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(60);
const MOST_NAMED: usize = 8;

#[derive(Clone)]
pub(crate) struct Activity {
    total: Option<usize>,
    bar: bool,
    began: Instant,
    pub done: usize,
    pub counts: Counts,
    /// By slot: what it is doing, and since when.
    running: BTreeMap<usize, (String, Instant)>,
}

impl Activity {
    pub(super) fn new(total: Option<usize>, bar: bool) -> Self {
        Self {
            total,
            bar,
            began: Instant::now(),
            done: 0,
            counts: Counts::default(),
            running: BTreeMap::new(),
        }
    }

    pub(super) fn busy(&mut self, slot: usize, with: String) {
        self.running.insert(slot, (with, Instant::now()));
    }

    pub(crate) fn idle(&mut self, slot: usize) {
        self.running.remove(&slot);
    }

    /// What has been running longest, first.
    fn longest(&self) -> Vec<String> {
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_by_key(|(_, since)| *since);
        let show = |(what, since): &(String, Instant)| {
            format!(
                "{} ({}s)",
                text::one_line(&text::shorten(what, 160)),
                since.elapsed().as_secs()
            )
        };
        running.into_iter().map(show).collect()
    }
}

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    last_look: Instant,
    last_printed: Instant,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            bar: None,
            last_look: Instant::now(),
            last_printed: Instant::now(),
        }
    }

    fn period(&self) -> Duration {
        if self.bar.is_some() {
            REDRAW
        } else {
            Duration::from_secs(1)
        }
    }

    pub(super) fn next_look(&self) -> Duration {
        self.period().saturating_sub(self.last_look.elapsed())
    }

    pub(super) fn wants_a_look(&self, changed: bool) -> bool {
        changed || self.next_look().is_zero()
    }

    /// Redraws the bar, or returns a heartbeat line if one is due.
    pub(super) fn look(&mut self, activity: Option<Activity>) -> Option<String> {
        self.last_look = Instant::now();
        let Some(activity) = activity else {
            self.bar.take().inspect(ProgressBar::finish_and_clear);
            return None;
        };
        let running = activity.longest();
        if activity.bar
            && std::io::stdout().is_terminal()
            && !self
                .bar
                .get_or_insert_with(|| new_bar(activity.total))
                .is_hidden()
        {
            let width = usize::from(console::Term::stderr().size().1).saturating_sub(1);
            let lines = running.iter().take(MOST_NAMED).map(|line| {
                format!(
                    "\n{}",
                    console::truncate_str(&format!("  {line}"), width, "…")
                )
            });
            let counts = if activity.counts.total() > 0 {
                activity.counts.to_string()
            } else {
                String::new()
            };
            let bar = self.bar.as_ref()?;
            bar.set_position(activity.done as u64);
            bar.set_message(counts + &lines.collect::<String>());
            return None;
        }
        let elapsed = activity.began.elapsed();
        if self.last_printed.elapsed() < (elapsed / 10).clamp(HEARTBEAT, SLOWEST_HEARTBEAT) {
            return None;
        }
        self.last_printed = Instant::now();
        let done = activity
            .total
            .map(|total| format!("{} of {total} units done; ", activity.done))
            .unwrap_or_default();
        let doing = if running.is_empty() {
            "no test is running".into()
        } else {
            format!("running {}", text::some_of(&running, MOST_NAMED / 2))
        };
        Some(format!(
            "[{}] {done}{doing}\n",
            text::seconds(elapsed.as_secs_f64())
        ))
    }

    pub(super) fn make_room(&mut self, write: impl FnOnce()) {
        self.last_printed = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}

fn new_bar(total: Option<usize>) -> ProgressBar {
    let template = if total.is_some() {
        "[{elapsed_precise}] {bar:24} {pos}/{len}  {msg}"
    } else {
        "[{elapsed_precise}]{msg}"
    };
    ProgressBar::new(total.unwrap_or(0) as u64)
        .with_style(ProgressStyle::with_template(template).expect("a fixed template"))
}
