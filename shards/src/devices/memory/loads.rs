//! Thins a device's samples out to what the journal keeps for a plot.

use shardwatch_reports::record::DeviceLoad;

/// One record stands for so many seconds at least, or for this share of the run so far.
const SHORTEST_WINDOW: f64 = 0.2;
const WINDOW_SHARE: f64 = 0.001;
/// A smaller change, in percent, is not recorded.
const LEAST_MEMORY_CHANGE: u64 = 1;
const LEAST_BUSY_CHANGE: u32 = 5;

#[derive(Default)]
pub(super) struct Loads {
    /// The highest figures since its `at`.
    window: Option<DeviceLoad>,
    recorded: Option<DeviceLoad>,
}

impl Loads {
    /// Returns the record that is due, if any.
    pub(super) fn take(&mut self, sample: DeviceLoad) -> Option<DeviceLoad> {
        let length = SHORTEST_WINDOW.max(sample.at * WINDOW_SHARE);
        if let Some(window) = &mut self.window
            && sample.at < window.at + length
        {
            window.used_bytes = window.used_bytes.max(sample.used_bytes);
            window.busy_percent = window.busy_percent.max(sample.busy_percent);
            return None;
        }
        let window = self.window.replace(sample)?;
        let recorded = self.recorded.as_ref();
        if recorded.is_some_and(|recorded| is_alike(recorded, &window)) {
            return None;
        }
        self.recorded = Some(window);
        self.recorded.clone()
    }
}

fn is_alike(one: &DeviceLoad, other: &DeviceLoad) -> bool {
    let busy = |load: &DeviceLoad| load.busy_percent.unwrap_or(0);
    one.used_bytes.abs_diff(other.used_bytes) < one.total_bytes / 100 * LEAST_MEMORY_CHANGE
        && busy(one).abs_diff(busy(other)) < LEAST_BUSY_CHANGE
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The memory in each record, for a sample of a device with 1000 bytes every 50 ms.
    fn thinned(samples: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut loads = Loads::default();
        let take = |(number, used_bytes): (usize, u64)| {
            loads.take(DeviceLoad {
                at: number as f64 / 20.0,
                device: "0".into(),
                used_bytes,
                total_bytes: 1000,
                busy_percent: None,
            })
        };
        let records = samples.enumerate().filter_map(take);
        records.map(|load| load.used_bytes).collect()
    }

    #[test]
    fn a_spike_is_kept_and_a_steady_load_is_one_record() {
        let samples = (0..100).map(|number| if number == 50 { 900 } else { 50 });
        assert_eq!(thinned(samples), [50, 900, 50]);
    }

    #[test]
    fn six_restless_hours_are_a_few_thousand_records() {
        let mut random = fastrand::Rng::with_seed(1);
        let samples = (0..6 * 3600 * 20).map(|number| number % 997 + random.u64(..3));
        assert!(thinned(samples).len() < 6000);
    }
}
