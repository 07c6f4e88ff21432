//! The CUDA probe on whatever device is there. These tests need one, so only the `gpu` lane runs
//! them.

mod common;

use shardwatch_gpu_probes::Api;

#[test]
#[ignore = "needs a CUDA device: run `cargo xtask ci --lane gpu`"]
fn devices_describe_themselves() {
    for device in common::devices(Api::Cuda) {
        assert!(
            !device.name.is_empty() && device.driver.starts_with("CUDA "),
            "{device:?}"
        );
        assert!(
            device
                .compute_capability
                .is_some_and(|version| version.parse::<f32>().unwrap() >= 3.0)
        );
    }
}

#[test]
#[ignore = "needs a CUDA device: run `cargo xtask ci --lane gpu`"]
fn every_device_computes() {
    for proved in common::prove_all(Api::Cuda) {
        assert!(proved.free_memory > Some(0), "{proved:?}");
    }
}
