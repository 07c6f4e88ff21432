//! What the state does with an attempt: has it judged, records it, and plans any retry.

use shardwatch_reports::record::{Finished, test_id};
use shardwatch_reports::{Outcome, text};

use super::Update;
use super::queue::{Neighbours, Retry};
use super::seats::Standing;
use super::state::{Owner, State, microseconds};
use crate::runners::{Name, Report, Status};
use crate::stop::Reason;
use crate::trouble::{Trouble, TroubleKind};
use crate::verdict::{self, Attempt, Judgement};

/// What came of an attempt.
pub(super) struct Recorded {
    pub judgement: Judgement,
    /// The result is red, and no retry will follow.
    pub stays_red: bool,
}

impl State<'_> {
    pub(super) fn not_run(&mut self, slot: usize, owner: &Owner, name: Name, reason: String) {
        let attempt = Attempt {
            report: Report::with_status(Status::NotRun, reason),
            ..Attempt::default()
        };
        self.finish(slot, owner, Some(name), attempt);
    }

    /// Judges and records an attempt at `test`, or with `None` at what lies outside any test.
    pub(super) fn finish(
        &mut self,
        slot: usize,
        owner: &Owner,
        test: Option<Name>,
        mut attempt: Attempt,
    ) -> Recorded {
        let lane = self.setting.lane;
        let name = test.clone().flatten();
        if attempt.report.status == Status::NotRun
            && let Some(refusal) = self.strikes.refusal(&attempt.report.reason)
        {
            attempt.report.reason = refusal;
        }
        attempt.had_proved_device = !self.setting.devices.is_empty();
        if let Some(test) = test.clone().filter(|_| owner.audit > 0) {
            return Recorded {
                judgement: self.finish_in_audit(slot, owner, test, attempt),
                stays_red: false,
            };
        }
        let rules = lane.rules(&owner.name, name.as_deref());
        let judgement = verdict::judge(&attempt, &rules, lane);
        let follows_red = test.is_some()
            && self
                .queue
                .pass(owner.index)
                .retry
                .is_some_and(|retry| retry.after_red);
        let outcome = if follows_red && judgement.outcome.passed() {
            Outcome::Flaky
        } else {
            judgement.outcome
        };
        let happened = judgement.happened;
        // `max-memory` is a limit for one worker, so its neighbours have no part in passing it.
        let broke_own_limit = attempt
            .trouble
            .as_ref()
            .is_some_and(|trouble| matches!(trouble.kind, TroubleKind::Breach(_)));
        let may_be_neighbours = happened == Outcome::Oom && !broke_own_limit;
        let retrying = test.clone().is_some_and(|test| {
            outcome.is_red() && self.plan_retry(slot, owner, test, may_be_neighbours, rules.retries)
        });
        let stays_red = outcome.is_red() && !retrying;
        if stays_red && self.seats.standing(slot) != Standing::Trusted {
            self.doubtful.entry(slot).or_default().extend(test.clone());
        }
        if outcome.is_red() {
            self.red.insert((owner.index, owner.sample, test.clone()));
        } else if outcome == Outcome::Flaky {
            self.red.remove(&(owner.index, owner.sample, test.clone()));
        }
        self.doubt_after(slot, happened);

        let is_plain = outcome == Outcome::Pass && attempt.output.is_empty();
        let words = if is_plain {
            verdict::Explanation::default()
        } else {
            verdict::explain(&attempt, &lane.root, &owner.name)
        };
        if !words.log.is_empty() || outcome.is_red() {
            let text = format!(
                "=== {outcome} {} {}\n{}\n\n",
                test_id(&owner.name, name.as_deref()),
                judgement.message,
                words.log
            );
            self.tell(Update::Log {
                unit: &owner.name,
                text: &text,
                red: outcome.is_red(),
            });
        }
        let ending = attempt.trouble.as_ref().map(Trouble::ending);
        let is_quiet = matches!(outcome, Outcome::Pass | Outcome::Skip);
        let finished = Finished {
            at: self.now(),
            slot,
            unit: owner.name.to_string(),
            name: name.as_deref().map(Into::into),
            outcome,
            seconds: microseconds(attempt.seconds),
            sample: owner.sample,
            message: judgement.message.clone(),
            detail: if is_quiet {
                String::new()
            } else {
                words.detail
            },
            line: words.line.filter(|_| !is_quiet),
            device: self.device_label(slot),
            ending,
        };
        let first_red = (self.setting.fail_fast && stays_red).then(|| finished.id());
        self.tell(Update::Finished {
            finished,
            brief: &words.brief,
            retrying,
        });
        if let Some(id) = first_red {
            self.setting.stop.set(Reason::plain(format!(
                "--fail-fast after {}",
                text::shorten(&id, 200)
            )));
        }
        if attempt.may_have_lacked_a_device(outcome) {
            self.add_skip(slot, owner, test, outcome);
        }
        Recorded {
            judgement,
            stays_red,
        }
    }

    /// Calls for a probe if what `happened` may have come from the device, or harmed it.
    pub(super) fn doubt_after(&mut self, slot: usize, happened: Outcome) {
        if matches!(
            happened,
            Outcome::Hang | Outcome::Crash | Outcome::DeviceFault
        ) {
            self.doubt(slot);
        }
    }

    /// Says whether the red `test` will run again.
    fn plan_retry(
        &mut self,
        slot: usize,
        owner: &Owner,
        test: Name,
        may_be_neighbours: bool,
        allowed: usize,
    ) -> bool {
        let pass = self.queue.pass(owner.index);
        let company = pass.company;
        let used = pass.retry.map_or(0, |retry| retry.used);
        if may_be_neighbours && company == Neighbours::Any && self.seats.had_neighbours(slot) {
            self.queue.retry(
                owner.index,
                test,
                Neighbours::DeviceToItself,
                Retry {
                    used,
                    after_red: true,
                },
            );
        } else if used < allowed {
            self.queue.retry(
                owner.index,
                test,
                company,
                Retry {
                    used: used + 1,
                    after_red: true,
                },
            );
        } else {
            return false;
        }
        true
    }

    /// What happened on a dead device says nothing about the test, so it runs again on another.
    pub(super) fn settle_doubtful(&mut self, slot: usize, owner: &Owner) {
        for test in self.doubtful.remove(&slot).unwrap_or_default() {
            if self.seats.standing(slot) == Standing::Retired {
                let pass = self.queue.pass(owner.index);
                let company = pass.company;
                let used = pass.retry.map_or(0, |retry| retry.used);
                self.queue.retry(
                    owner.index,
                    test,
                    company,
                    Retry {
                        used,
                        after_red: true,
                    },
                );
            }
        }
    }
}
