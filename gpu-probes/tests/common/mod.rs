//! Fails with a failure's own words, by which the `gpu` lane tells a missing device from a broken
//! one.

use shardwatch_gpu_probes::{Api, Device};

pub(crate) fn devices(api: Api) -> Vec<Device> {
    api.list().unwrap_or_else(|failure| panic!("{failure}"))
}

pub(crate) fn prove_all(api: Api) -> Vec<Device> {
    let attempts = (0..devices(api).len())
        .flat_map(|index| [0, 7, u32::MAX].map(|seed| api.prove(index, seed)));
    attempts
        .map(|proved| proved.unwrap_or_else(|failure| panic!("{failure}")))
        .collect()
}
