//! What comes between a run's plan and its first test: the build, and the first probes.

use anyhow::Result;
use shardwatch_reports::record::{DeviceFacts, Finished, Note, NoteKind, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Preparation, Prepared, Runner, Scope, UnitId, Wanted};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Host, Reason, Stop};

use crate::devices::{Prober, Roster};
use crate::lane::config::Lane;
use crate::lane::selection::Pick;
use crate::supervise::{Observer, Update};

const BRIEF_ERROR_LINES: usize = 30;

/// What a run is to do.
pub(crate) struct Work<'a> {
    pub picks: &'a [Pick],
    /// Every unit of the lane.
    pub lane_units: &'a [UnitId],
    pub scope: Scope,
    /// For the test framework.
    pub arguments: &'a [String],
}

/// A lane whose tests can be started.
pub(crate) struct Ready {
    pub runner: Box<dyn Runner>,
    pub devices: Roster,
}

/// Builds the tests and probes the devices. `None` means that no test can run, and `stop` says why.
pub(crate) async fn get_ready(
    host: &Host,
    lane: &Lane,
    work: Work<'_>,
    stop: &Stop,
    observer: &mut Observer<'_>,
) -> Result<Option<Ready>> {
    let Work {
        picks,
        lane_units,
        scope,
        arguments,
    } = work;
    if picks.is_empty() {
        return Ok(None);
    }
    let units: Vec<_> = picks.iter().map(Pick::wanted).collect();
    let preparation = Preparation {
        host,
        suite: &lane.suite,
        units: &units,
        lane_units,
        scope,
        arguments,
        stop,
    };
    let Some(runner) = build(lane, preparation, observer).await? else {
        return Ok(None);
    };
    let devices = usable_devices(host, lane, stop, observer).await?;
    Ok(stop.get().is_none().then_some(Ready { runner, devices }))
}

async fn build(
    lane: &Lane,
    preparation: Preparation<'_>,
    observer: &mut Observer<'_>,
) -> Result<Option<Box<dyn Runner>>> {
    let began = Instant::now();
    match lane.framework.prepare(preparation).await? {
        Prepared::Runner { runner, notes } => {
            for note in notes {
                observer(Update::Record(Record::Note(note)))?;
            }
            Ok(Some(runner))
        }
        Prepared::Stopped => Ok(None),
        Prepared::BuildFailed {
            hung,
            message,
            output,
            errors,
        } => {
            let unit = unit_to_blame(preparation.units, &errors);
            let outcome = if hung { Outcome::Hang } else { Outcome::Error };
            let finished = Finished {
                seconds: began.elapsed().as_secs_f64(),
                detail: text::clip(&errors, 32 << 10).into(),
                ..Finished::of_unit(unit, outcome, &message)
            };
            let brief = errors
                .lines()
                .take(BRIEF_ERROR_LINES)
                .collect::<Vec<_>>()
                .join("\n");
            observer(Update::Log {
                unit,
                text: &format!("=== the build\n{output}"),
                red: true,
            })?;
            observer(Update::Finished {
                finished,
                brief: &brief,
                retrying: false,
                needs_tracing: false,
            })?;
            preparation.stop.set(Reason::plain(message));
            Ok(None)
        }
    }
}

/// The unit that gets a failed build's one result: the first that its errors name, or else the
/// first.
fn unit_to_blame<'a>(units: &'a [Wanted], errors: &str) -> &'a UnitId {
    let named = units
        .iter()
        .filter_map(|wanted| Some((errors.find(wanted.unit.path().as_str())?, &wanted.unit)));
    named.min().map_or(&units[0].unit, |(_, unit)| unit)
}

/// Probes the lane's devices, and sets `stop` if it needs one and none is healthy.
async fn usable_devices(
    host: &Host,
    lane: &Lane,
    stop: &Stop,
    observer: &mut Observer<'_>,
) -> Result<Roster> {
    let Some(settings) = &lane.devices else {
        return Ok(Roster::default());
    };
    let prober = Prober {
        host,
        lane,
        settings,
        stop,
    };
    let findings = prober.examine().await;
    if stop.get().is_some() {
        return Ok(Roster::default());
    }
    for finding in &findings {
        if let (Some(id), Some(device)) = (finding.id.clone(), finding.device.clone()) {
            observer(Update::Record(Record::Device(DeviceFacts {
                id,
                name: device.name,
                driver: device.driver,
                driver_version: device.driver_version,
                uuid: device.uuid,
            })))?;
        }
    }
    let devices = Roster::new(&findings);
    let mut notes: Vec<_> = findings.iter().map(ToString::to_string).collect();
    if devices.ids.is_empty() && settings.required {
        stop.set(Reason::plain(format!(
            "no usable device: {}",
            text::some_of(&notes, 2)
        )));
    } else if devices.ids.is_empty() {
        notes.push(
            "no usable device; running without one, since the lane has required = false".into(),
        );
    }
    for text in notes {
        observer(Update::Record(Record::Note(Note::new(
            NoteKind::Device,
            text,
        ))))?;
    }
    Ok(devices)
}
