//! Says in one line how a process ended.

use std::time::Duration;

use bytesize::ByteSize;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Breach;

use super::attempt::{Trouble, TroubleKind};

/// `inner_test` is the test that was running within a test that is a whole suite.
pub(crate) fn headline(trouble: &Trouble, inner_test: Option<&str>) -> String {
    let mut place = match (&trouble.set_up_step, trouble.phase) {
        (Some(set_up_step), Phase::SetUp | Phase::Collection) => {
            format!(" in {} ({set_up_step})", trouble.phase)
        }
        (_, Phase::Exit) => " at exit".into(),
        (_, phase) => format!(" in {phase}"),
    };
    if let Some(inner_test) = inner_test {
        place = format!(" in {inner_test}");
    }
    if let Some(on_ranks) = &trouble.on_ranks {
        place += &format!(" {on_ranks}");
    }
    let findings = &trouble.findings;
    let condition = match findings.snapshot.by_interest(findings.main).first() {
        _ if findings.is_at_a_dialog() => {
            ", waiting at a dialog, as after a failed assertion".into()
        }
        Some(process) => format!(", {}", process.condition()),
        None => String::new(),
    };
    let seconds = |duration: &Duration| text::seconds(duration.as_secs_f64());
    match &trouble.kind {
        TroubleKind::Hang(limit) => {
            let usual = limit.usual_seconds.map_or_else(String::new, |usual| {
                format!("; it usually takes {}", usual_time(usual))
            });
            let after = seconds(&limit.after);
            format!(
                "no progress for {after} ({}{usual}){place}{condition}",
                limit.name
            )
        }
        TroubleKind::FileTimeout { after, own_time } => format!(
            "stopped at file-timeout ({}){place}{condition}; it had only {} of its own, \
             so its file may just be too long",
            seconds(after),
            seconds(own_time)
        ),
        TroubleKind::Poisoned => {
            format!("ended{place}, since its process could no longer be trusted")
        }
        TroubleKind::Died(termination) => format!("{termination}{place}"),
        TroubleKind::Breach(Breach::Processes { found, limit }) => {
            format!("{found} processes{place}, over max-processes = {limit}")
        }
        TroubleKind::Breach(Breach::Memory { found, limit }) => format!(
            "{} of memory{place}, over max-memory = {}",
            ByteSize(*found),
            ByteSize(*limit)
        ),
        TroubleKind::Garbled(how) => format!("the process {how}"),
        TroubleKind::Stopped(reason) => {
            format!("{} while it was running{place}{condition}", reason.text)
        }
    }
}

/// Timings are kept to the millisecond.
fn usual_time(seconds: f64) -> String {
    match seconds {
        ..0.001 => "under 1ms".into(),
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        _ => text::seconds(seconds),
    }
}
