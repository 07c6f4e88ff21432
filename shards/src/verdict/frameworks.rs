//! What GPU frameworks' errors mean: by class and code where they have them, and otherwise by anchored text.

use shardwatch_gpu_probes::CudaCode;
use shardwatch_reports::Outcome;

use crate::runners::Cause;

/// How `cudaGetErrorString` and `cuGetErrorString` start for the codes that matter.
const CUDA_TEXTS: [(&str, u32); 18] = [
    ("out of memory", 2),
    ("CUDA driver version is insufficient", 35),
    ("CUDA-capable device(s) is/are busy or unavailable", 46),
    ("no CUDA-capable device is detected", 100),
    ("invalid device ordinal", 101),
    ("no kernel image is available", 209),
    ("uncorrectable ECC error", 214),
    ("uncorrectable NVLink error", 220),
    ("the provided PTX was compiled with an unsupported toolchain", 222),
    ("an illegal memory access", 700),
    ("the launch timed out", 702),
    ("device-side assert", 710),
    ("hardware stack error", 714),
    ("an illegal instruction", 715),
    ("misaligned address", 716),
    ("operation not supported on global/shared address space", 717),
    ("invalid program counter", 718),
    ("unspecified launch failure", 719),
];

const DRIVER_FAULTS: [&str; 8] = [
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_ASSERT",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "CUDA_ERROR_ECC_UNCORRECTABLE",
];

pub(super) fn classify(cause: &Cause) -> Option<Outcome> {
    let message = cause.message.trim_start();
    let from = |package: &str, class: &str| {
        cause.classes.iter().any(|name| name.starts_with(package) && name.rsplit('.').next() == Some(class))
    };
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let has_cuda_code =
        from("torch.", "AcceleratorError") || from("cupy", "CUDARuntimeError") || from("cupy", "CUDADriverError");
    if cause.is_assertion() {
        None
    } else if from("torch.", "OutOfMemoryError") || from("cupy", "OutOfMemoryError") {
        Some(Outcome::Oom)
    } else if from("triton", "OutOfResources") {
        Some(Outcome::Refused)
    } else if let (true, Some(code)) = (has_cuda_code, cause.code) {
        by_cuda_code(code.try_into().ok()?)
    } else if from("jax", "JaxRuntimeError") || from("jax", "XlaRuntimeError") {
        // Its `error_code` is not a CUDA code.
        first([
            (mentions(&DRIVER_FAULTS), Outcome::DeviceFault),
            (message.starts_with("RESOURCE_EXHAUSTED"), Outcome::Oom),
        ])
    } else if cause.is_a("panic") {
        first([
            (mentions(&["Parent device is lost", "The device is poisoned"]), Outcome::DeviceFault),
            (
                message.starts_with("wgpu error: Out of Memory") || mentions(&["out of device memory allocating"]),
                Outcome::Oom,
            ),
        ])
    } else if cause.is_a("RuntimeError") || has_cuda_code {
        match ["CUDA error: ", "Triton Error [CUDA]: "].iter().find_map(|start| message.strip_prefix(start)) {
            Some(text) => by_cuda_code(CUDA_TEXTS.iter().find(|(start, _)| text.starts_with(start))?.1),
            None => first([
                (mentions(&["VK_ERROR_DEVICE_LOST"]), Outcome::DeviceFault),
                (
                    mentions(&["VK_ERROR_OUT_OF_DEVICE_MEMORY"]) || message.starts_with("CUDA out of memory"),
                    Outcome::Oom,
                ),
            ]),
        }
    } else {
        None
    }
}

fn by_cuda_code(code: u32) -> Option<Outcome> {
    let code = CudaCode(code);
    first([
        (code.is_fault(), Outcome::DeviceFault),
        (code.is_out_of_memory(), Outcome::Oom),
        (code.is_refusal(), Outcome::Refused),
    ])
}

fn first<const N: usize>(choices: [(bool, Outcome); N]) -> Option<Outcome> {
    choices.into_iter().find_map(|(holds, outcome)| holds.then_some(outcome))
}
