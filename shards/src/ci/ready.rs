//! What comes between a run's plan and its first test.

use anyhow::Result;
use shardwatch_gpu_probes::Health;
use shardwatch_reports::record::{Finished, Note, Record, unit_path};
use shardwatch_reports::{Outcome, text};

use crate::clock::Instant;
use crate::config::Lane;
use crate::runners::{self, Prepared, Runner};
use crate::scheduler::{Observer, Update};
use crate::selection::Pick;
use crate::stop::{Reason, Stop};
use crate::{Host, probe};

/// Builds the tests and probes the devices. `None` means that no test can run, and `stop` says why.
pub(crate) async fn get_ready(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
    stop: &Stop,
    observer: &mut Observer<'_>,
) -> Result<Option<(Box<dyn Runner>, Vec<String>)>> {
    let Some(first) = picks.first() else {
        return Ok(None);
    };
    let began = Instant::now();
    let runner = match runners::prepare(host, lane, picks, arguments, stop).await? {
        Prepared::Runner { runner, notes } => {
            notes
                .into_iter()
                .try_for_each(|note| observer(Update::Record(Record::Note(note))))?;
            runner
        }
        Prepared::Stopped => return Ok(None),
        Prepared::BuildFailed {
            hung,
            message,
            output,
        } => {
            // One result, on the unit that the first error names if there is one.
            let errors = &output[output.find("error").unwrap_or(0)..];
            let named = picks
                .iter()
                .filter_map(|pick| Some((errors.find(unit_path(&pick.unit))?, &pick.unit)))
                .min();
            let unit = named.map_or(&first.unit, |(_, unit)| unit);
            let seconds = began.elapsed().as_secs_f64();
            let outcome = if hung { Outcome::Hang } else { Outcome::Error };
            let finished = Finished {
                seconds,
                detail: text::clip(errors, 32 << 10).into(),
                ..Finished::of_unit(unit, outcome, &message)
            };
            observer(Update::Log {
                unit,
                text: &output,
                red: true,
            })?;
            observer(Update::Finished {
                finished,
                brief: &errors.lines().take(30).collect::<Vec<_>>().join("\n"),
                retrying: false,
            })?;
            stop.set(Reason::plain(message));
            return Ok(None);
        }
    };
    let findings = probe::examine(host, lane, stop).await;
    if stop.get().is_some() {
        return Ok(None);
    }
    let mut note = |text: String| observer(Update::Record(Record::Note(Note::new("device", text))));
    findings
        .iter()
        .try_for_each(|finding| note(finding.to_string()))?;
    let devices: Vec<_> = findings
        .iter()
        .filter(|finding| finding.health == Health::Healthy)
        .filter_map(|finding| finding.id.clone())
        .collect();
    match lane
        .devices
        .as_ref()
        .filter(|_| devices.is_empty())
        .map(|settings| settings.required)
    {
        Some(true) => {
            let findings: Vec<_> = findings.iter().map(ToString::to_string).collect();
            stop.set(Reason::plain(format!(
                "no usable device: {}",
                text::some_of(&findings, 2)
            )));
            return Ok(None);
        }
        Some(false) => note(
            "no usable device; running without one, since the lane has required = false".into(),
        )?,
        None => {}
    }
    Ok(Some((runner, devices)))
}
