//! What GPU frameworks' errors mean: by class and code where they have them, and otherwise by
//! anchored text.

use shardwatch_gpu_probes::CudaCode;
use shardwatch_reports::Outcome;

use crate::report::Cause;

/// How `cudaGetErrorString` and `cuGetErrorString` start for the codes that matter.
const CUDA_TEXTS: [(&str, u32); 21] = [
    ("out of memory", 2),
    ("CUDA driver version is insufficient", 35),
    ("CUDA-capable device(s) is/are busy or unavailable", 46),
    ("no CUDA-capable device is detected", 100),
    ("invalid device ordinal", 101),
    ("no kernel image is available", 209),
    ("uncorrectable ECC error", 214),
    ("uncorrectable NVLink error", 220),
    (
        "the provided PTX was compiled with an unsupported toolchain",
        222,
    ),
    ("an illegal memory access", 700),
    ("the launch timed out", 702),
    ("device-side assert", 710),
    ("hardware stack error", 714),
    ("an illegal instruction", 715),
    ("misaligned address", 716),
    (
        "operation not supported on global/shared address space",
        717,
    ),
    ("invalid program counter", 718),
    ("unspecified launch failure", 719),
    ("system not yet initialized", 802),
    ("system has unsupported display driver", 803),
    ("forward compatibility was attempted", 804),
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

/// Whether the error says that the device is taken, hidden or badly installed. That there is no
/// usable device at all is such trouble only if a probe had found one.
pub fn is_machine_trouble(cause: &Cause, had_proved_device: bool) -> bool {
    cuda_code(cause).is_some_and(|code| {
        code.is_machine_trouble() || (had_proved_device && code.is_lack_of_device())
    })
}

/// The outcome that the error stands for, if it is one of a device.
pub fn classify(cause: &Cause) -> Option<Outcome> {
    let message = cause.message.trim_start();
    let from = |package: &str, class: &str| is_from(cause, package, class);
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if cause.is_assertion() {
        None
    } else if from("torch.", "OutOfMemoryError") || from("cupy", "OutOfMemoryError") {
        Some(Outcome::Oom)
    } else if from("triton", "OutOfResources") {
        Some(Outcome::Refused)
    } else if let Some(code) = cuda_code(cause) {
        first([
            (code.is_fault(), Outcome::DeviceFault),
            (code.is_out_of_memory(), Outcome::Oom),
            (code.is_refusal(), Outcome::Refused),
        ])
    } else if from("jax", "JaxRuntimeError") || from("jax", "XlaRuntimeError") {
        // Its `error_code` is not a CUDA code.
        first([
            (mentions(&DRIVER_FAULTS), Outcome::DeviceFault),
            (message.starts_with("RESOURCE_EXHAUSTED"), Outcome::Oom),
        ])
    } else if cause.is_a("panic") {
        first([
            (
                mentions(&["Parent device is lost", "The device is poisoned"]),
                Outcome::DeviceFault,
            ),
            (
                message.starts_with("wgpu error: Out of Memory")
                    || mentions(&["out of device memory allocating"]),
                Outcome::Oom,
            ),
        ])
    } else if cause.is_a("RuntimeError") || carries_cuda_code(cause) {
        first([
            (mentions(&["VK_ERROR_DEVICE_LOST"]), Outcome::DeviceFault),
            (
                mentions(&["VK_ERROR_OUT_OF_DEVICE_MEMORY"])
                    || message.starts_with("CUDA out of memory"),
                Outcome::Oom,
            ),
        ])
    } else {
        None
    }
}

/// CUDA's code for the error, from the exception's own field or else from the start of its text.
fn cuda_code(cause: &Cause) -> Option<CudaCode> {
    if let Some(code) = cause.code.filter(|_| carries_cuda_code(cause)) {
        return Some(CudaCode(code.try_into().ok()?));
    }
    if !cause.is_a("RuntimeError") && !carries_cuda_code(cause) {
        return None;
    }
    let message = cause.message.trim_start();
    let text = ["CUDA error: ", "Triton Error [CUDA]: "]
        .iter()
        .find_map(|start| message.strip_prefix(start))?;
    CUDA_TEXTS
        .iter()
        .find(|(start, _)| text.starts_with(start))
        .map(|(_, code)| CudaCode(*code))
}

fn carries_cuda_code(cause: &Cause) -> bool {
    is_from(cause, "torch.", "AcceleratorError")
        || is_from(cause, "cupy", "CUDARuntimeError")
        || is_from(cause, "cupy", "CUDADriverError")
}

fn is_from(cause: &Cause, package: &str, class: &str) -> bool {
    cause
        .classes
        .iter()
        .any(|name| name.starts_with(package) && name.rsplit('.').next() == Some(class))
}

fn first<const N: usize>(choices: [(bool, Outcome); N]) -> Option<Outcome> {
    choices
        .into_iter()
        .find_map(|(holds, outcome)| holds.then_some(outcome))
}
