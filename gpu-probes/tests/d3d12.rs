//! The Direct3D 12 probe on whatever device is there. This test needs one, so only the `gpu` lane
//! runs it.

mod common;

use shardwatch_gpu_probes::Api;

#[test]
#[ignore = "needs a D3D12 device: run `cargo xtask ci --lane gpu`"]
fn every_device_copies() {
    for proved in common::prove_all(Api::D3d12) {
        assert!(!proved.name.is_empty(), "{proved:?}");
    }
}
