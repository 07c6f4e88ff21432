//! Keeps samples of the devices coming, and makes readings of them.

use std::time::Duration;

use shardwatch_reports::record::DeviceLoad;
use shardwatch_watchdog::Headroom;

use super::supervisor::RunContext;
use crate::devices::{Gauge, Sample, Source, Watch};
use crate::protocol::Reading;
use crate::schedule::Packing;

pub(super) struct Measuring<'a> {
    source: Source<'a>,
    pub gauge: Gauge<'a>,
    headroom: Option<Headroom>,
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

    pub(super) fn read(&mut self, sample: &Sample) -> (Reading, Vec<DeviceLoad>) {
        let (mut reading, loads) = self.gauge.read(sample);
        reading.has_headroom = self.headroom.as_mut().and_then(Headroom::look);
        (reading, loads)
    }
}
