//! Fails with a failure's own words, by which the `gpu` lane tells a missing device from a broken
//! one.

use shardwatch_gpu_probes::{Api, Device};

fn has_a_gpu() -> bool {
    let mut devices = Api::ALL
        .into_iter()
        .filter_map(|api| api.list().ok())
        .flatten();
    devices.any(|device| !device.software)
}

pub(crate) fn devices(api: Api) -> Vec<Device> {
    // The workflow sets this on a runner that is meant to have a GPU.
    let runner = std::env::var("GPU_RUNNER").unwrap_or_default();
    assert!(
        runner.is_empty() || has_a_gpu(),
        "the runner `{runner}` should have a GPU, and no driver shows one"
    );
    api.list().unwrap_or_else(|failure| panic!("{failure}"))
}

pub(crate) fn prove_all(api: Api) -> Vec<Device> {
    let attempts = (0..devices(api).len())
        .flat_map(|index| [0, 7, u32::MAX].map(|seed| api.prove(index, seed)));
    attempts
        .map(|proved| proved.unwrap_or_else(|failure| panic!("{failure}")))
        .collect()
}
