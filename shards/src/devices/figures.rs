//! Reads the memory figures that a command probe may print.

use std::collections::BTreeMap;

use serde::Deserialize;
use shardwatch_gpu_probes::{DeviceProcess, DeviceState};

/// What marks a line as one with figures.
const MARK: &str = "\"total_bytes\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Figures {
    total_bytes: u64,
    used_bytes: u64,
    busy_percent: Option<u32>,
    /// The bytes that each process id holds.
    #[serde(default)]
    processes: BTreeMap<u32, u64>,
}

/// `None` if no line has figures. The error says what is wrong with them.
pub(super) fn figures_in(lines: &[String]) -> Option<Result<DeviceState, String>> {
    let line = lines.iter().rfind(|line| line.contains(MARK))?;
    let figures = serde_json::from_str(line).map_err(|error| error.to_string());
    Some(figures.and_then(Figures::into_state))
}

impl Figures {
    fn into_state(self) -> Result<DeviceState, String> {
        if self.total_bytes == 0 || self.used_bytes > self.total_bytes {
            return Err("total_bytes must be above 0, and at least used_bytes".into());
        }
        let process = |(id, bytes): (u32, u64)| DeviceProcess {
            id,
            bytes: Some(bytes.min(self.total_bytes)),
            is_working: false,
        };
        Ok(DeviceState {
            total_bytes: self.total_bytes,
            used_bytes: self.used_bytes,
            busy_percent: self.busy_percent.map(|percent| percent.min(100)),
            processes: self.processes.into_iter().map(process).collect(),
            ..DeviceState::default()
        })
    }
}
