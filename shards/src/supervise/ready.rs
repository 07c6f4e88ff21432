//! What comes between a run's plan and its first test: the build, and the first probes.

use anyhow::Result;
use shardwatch_reports::record::{DeviceFacts, Finished, Note, NoteKind, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Preparation, Prepared, Runner, UnitId, Wanted};
use shardwatch_watchdog::Reason;
use shardwatch_watchdog::clock::Instant;

use super::lane_run::LaneRun;
use super::update::{Clues, Observer, Update};
use super::width::why_not_packed;
use crate::devices::Roster;
use crate::lane::selection::Pick;

const BRIEF_ERROR_LINES: usize = 30;
const MOST_HOLDERS: usize = 2;

/// A lane whose tests can be started.
pub(crate) struct Ready {
    pub runner: Box<dyn Runner>,
    pub devices: Roster,
}

/// Builds the tests and probes the devices. `None` means that no test can run, and the run's `stop`
/// says why.
pub(crate) async fn get_ready(
    run: &LaneRun<'_>,
    picks: &[Pick],
    observer: &mut Observer<'_>,
) -> Result<Option<Ready>> {
    if picks.is_empty() {
        return Ok(None);
    }
    let Some(runner) = build(run, picks, observer).await? else {
        return Ok(None);
    };
    let devices = usable_devices(run, observer).await?;
    Ok(run
        .stop
        .get()
        .is_none()
        .then_some(Ready { runner, devices }))
}

pub(super) async fn build(
    run: &LaneRun<'_>,
    picks: &[Pick],
    observer: &mut Observer<'_>,
) -> Result<Option<Box<dyn Runner>>> {
    let began = Instant::now();
    let preparation = Preparation {
        host: run.host,
        suite: &run.lane.suite,
        units: &Vec::from_iter(picks.iter().map(Pick::wanted)),
        lane_units: run.lane_units,
        scope: run.scope,
        arguments: run.arguments,
        data_name: &run.data_name,
        stop: &run.stop,
    };
    match run.lane.framework.prepare(preparation).await? {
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
                clues: Clues::default(),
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
async fn usable_devices(run: &LaneRun<'_>, observer: &mut Observer<'_>) -> Result<Roster> {
    let Some(prober) = run.prober() else {
        return Ok(Roster::default());
    };
    let stop = &run.stop;
    let limit = text::seconds(prober.settings.wait_timeout.as_secs_f64());
    let mut tell_of_wait = |held: &[String]| {
        let holders = text::some_of(held, MOST_HOLDERS);
        let text = format!("waiting up to {limit} for a device, since {holders}");
        let note = Note::new(NoteKind::Wait, text);
        observer(Update::Record(Record::Note(note)))
    };
    let allotment = prober.allot(&mut tell_of_wait).await?;
    if allotment.has_timed_out {
        let holders = text::some_of(&allotment.held, MOST_HOLDERS);
        let reason = format!("wait-timeout ({limit}) was reached: {holders}");
        stop.set(Reason::plain(reason));
    }
    if stop.get().is_some() {
        return Ok(Roster::default());
    }
    let findings = allotment.findings;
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
    let devices = allotment.roster;
    let mut notes: Vec<_> = findings.iter().map(ToString::to_string).collect();
    if devices.ids.is_empty() && prober.settings.required {
        stop.set(Reason::plain(format!(
            "no usable device: {}",
            text::some_of(&notes, 2)
        )));
    } else if devices.ids.is_empty() {
        notes.push("no usable device; running without one, since none is required".into());
    }
    notes.extend(allotment.held);
    if let Some(reason) = why_not_packed(&devices).filter(|_| run.lane.wants_packing()) {
        notes.push(format!(
            "`auto` runs the usual number of jobs, since {reason}"
        ));
    }
    for text in notes {
        let note = Note::new(NoteKind::Device, text);
        observer(Update::Record(Record::Note(note)))?;
    }
    Ok(devices)
}
