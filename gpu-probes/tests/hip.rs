//! The HIP probe on whatever device is there. This test needs one, so only the `gpu` lane runs it.

mod common;

use shardwatch_gpu_probes::Api;

#[test]
#[ignore = "needs a HIP device: run `cargo xtask ci --lane gpu`"]
fn every_device_moves_words() {
    for proved in common::prove_all(Api::Hip) {
        assert!(proved.free_memory > Some(0), "{proved:?}");
    }
}
