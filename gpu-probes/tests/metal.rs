//! The Metal probe on whatever device is there. This test needs one, so only the `gpu` lane runs
//! it.

mod common;

use shardwatch_gpu_probes::Api;

#[test]
#[ignore = "needs a Metal device: run `cargo xtask ci --lane gpu`"]
fn every_device_computes() {
    for proved in common::prove_all(Api::Metal) {
        assert!(!proved.name.is_empty(), "{proved:?}");
    }
}
