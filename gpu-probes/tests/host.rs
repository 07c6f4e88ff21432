//! What holds on any machine, with or without a device.

use shardwatch_gpu_probes::{Api, CudaCode, Health};

#[test]
fn a_device_that_is_not_there_is_never_broken() {
    for api in Api::ALL {
        let failure = api.prove(9999, 1).unwrap_err();
        assert!(
            matches!(failure.health, Health::Absent | Health::Refused),
            "{api}: {failure}"
        );
    }
}

#[test]
fn a_cuda_code_has_at_most_one_meaning() {
    let meanings = |code| {
        [
            CudaCode::is_out_of_memory,
            CudaCode::is_fault,
            CudaCode::is_refusal,
        ]
        .map(|is| is(CudaCode(code)))
    };
    assert!((0..1000).all(|code| meanings(code).iter().filter(|meant| **meant).count() <= 1));
    assert_eq!(
        [0, 2, 700, 209].map(meanings),
        [
            [false; 3],
            [true, false, false],
            [false, true, false],
            [false, false, true]
        ]
    );
}
