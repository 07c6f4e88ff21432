//! Keeps samples of the devices coming, and makes readings of them.

use std::collections::HashSet;
use std::time::Duration;

use shardwatch_reports::record::{Note, NoteKind, Record};
use shardwatch_watchdog::Headroom;

use super::context::RunContext;
use crate::devices::{Gauge, Sample, Source, Watch};
use crate::protocol::Reading;
use crate::schedule::Packing;

const NOT_MEASURED: &str =
    "a device's memory could not be read, and meanwhile `auto` has run the usual number of jobs";
const BYSTANDER: &str = concat!(
    "a process that runs no test holds much of a device's memory; ",
    "if the suite takes that as it starts, take it in a fixture or write xdist = false",
);

pub(super) struct Measuring<'a> {
    source: Source<'a>,
    pub gauge: Gauge<'a>,
    headroom: Option<Headroom>,
    is_packing: bool,
    said: HashSet<&'static str>,
}

impl<'a> Measuring<'a> {
    /// `None` if nothing tells of the devices' memory.
    pub(super) fn new(context: &'a RunContext<'a>, watch: &'a Watch<'a>) -> Option<Self> {
        let RunContext { run, devices, .. } = *context;
        let source = match run.prober() {
            Some(prober) if devices.has_command_figures => Source::Command(prober, devices),
            _ if watch.has_nvml() => Source::Nvml(watch),
            _ => return None,
        };
        let suite = &run.lane.suite;
        let mask = suite.spec(&suite.command).lookup("CUDA_VISIBLE_DEVICES");
        Some(Self {
            source,
            is_packing: context.packing != Packing::Off,
            said: HashSet::new(),
            gauge: Gauge::new(devices, mask, run.origin),
            headroom: match context.packing {
                Packing::WithinCores(cores) => Headroom::new(cores),
                Packing::Off | Packing::WithinSlots => None,
            },
        })
    }

    pub(super) fn sample_after(&self, rest: Duration) -> impl Future<Output = Sample> + use<'a> {
        self.source.sample_after(rest)
    }

    pub(super) fn read(&mut self, sample: &Sample) -> (Reading, Vec<Record>) {
        let (mut reading, loads) = self.gauge.read(sample);
        reading.has_headroom = self.headroom.as_mut().and_then(Headroom::look);
        let mut records: Vec<_> = loads.into_iter().map(Record::Load).collect();
        let is_blind = reading.devices.iter().any(Option::is_none);
        let remarks = [
            (self.is_packing && is_blind, NOT_MEASURED),
            (self.gauge.has_seen_a_large_bystander(), BYSTANDER),
        ];
        for (holds, text) in remarks {
            if holds && self.said.insert(text) {
                records.push(Record::Note(Note::new(NoteKind::Memory, text)));
            }
        }
        (reading, records)
    }
}
