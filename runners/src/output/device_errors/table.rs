//! The names and sentences by which GPU runtimes and libraries report their errors.

use shardwatch_gpu_probes::CudaCode;

/// What an error says about the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    Fault,
    OutOfMemory,
    /// One of CUDA's codes, which HIP shares.
    Code(CudaCode),
    /// Some call to the device has failed. Unless the text says more, that is taken for a fault.
    Unspecified,
}

/// One code of the runtime.
pub(super) struct Row {
    pub code: u32,
    /// What follows `CUDA_ERROR_` in the driver's name for it.
    pub driver_name: &'static str,
    /// What follows `cudaError` or `hipError`.
    pub runtime_names: &'static [&'static str],
    /// How the text from `cudaGetErrorString` starts.
    pub sentence: &'static str,
}

/// Sentences that other programs say too, so that they count only after a runtime's name.
pub(super) const EVERYDAY_CODES: [u32; 7] = [2, 714, 716, 718, 800, 801, 802];

const fn row(
    code: u32,
    driver_name: &'static str,
    runtime_names: &'static [&'static str],
    sentence: &'static str,
) -> Row {
    Row {
        code,
        driver_name,
        runtime_names,
        sentence,
    }
}

pub(super) const CODES: &[Row] = &[
    row(
        2,
        "OUT_OF_MEMORY",
        &["MemoryAllocation", "OutOfMemory"],
        "out of memory",
    ),
    row(
        35,
        "INSUFFICIENT_DRIVER",
        &["InsufficientDriver"],
        "CUDA driver version is insufficient",
    ),
    row(
        46,
        "DEVICE_UNAVAILABLE",
        &["DevicesUnavailable"],
        "CUDA-capable device(s) is/are busy or unavailable",
    ),
    row(
        100,
        "NO_DEVICE",
        &["NoDevice"],
        "no CUDA-capable device is detected",
    ),
    row(
        100,
        "NO_DEVICE",
        &["NoDevice"],
        "no ROCm-capable device is detected",
    ),
    row(
        101,
        "INVALID_DEVICE",
        &["InvalidDevice"],
        "invalid device ordinal",
    ),
    row(
        209,
        "NO_BINARY_FOR_GPU",
        &["NoKernelImageForDevice", "NoBinaryForGpu"],
        "no kernel image is available",
    ),
    row(
        214,
        "ECC_UNCORRECTABLE",
        &["ECCUncorrectable", "ECCNotCorrectable"],
        "uncorrectable ECC error",
    ),
    row(
        220,
        "NVLINK_UNCORRECTABLE",
        &["NvlinkUncorrectable"],
        "uncorrectable NVLink error",
    ),
    row(
        221,
        "JIT_COMPILER_NOT_FOUND",
        &["JitCompilerNotFound"],
        "PTX JIT compiler library not found",
    ),
    row(
        222,
        "UNSUPPORTED_PTX_VERSION",
        &["UnsupportedPtxVersion"],
        "the provided PTX was compiled with an unsupported toolchain",
    ),
    row(
        223,
        "JIT_COMPILATION_DISABLED",
        &["JitCompilationDisabled"],
        "PTX JIT compilation was disabled",
    ),
    row(
        226,
        "CONTAINED",
        &["Contained"],
        "Invalid access of peer GPU memory",
    ),
    row(
        700,
        "ILLEGAL_ADDRESS",
        &["IllegalAddress"],
        "an illegal memory access",
    ),
    row(
        702,
        "LAUNCH_TIMEOUT",
        &["LaunchTimeout", "LaunchTimeOut"],
        "the launch timed out",
    ),
    row(710, "ASSERT", &["Assert"], "device-side assert"),
    row(
        714,
        "HARDWARE_STACK_ERROR",
        &["HardwareStackError"],
        "hardware stack error",
    ),
    row(
        715,
        "ILLEGAL_INSTRUCTION",
        &["IllegalInstruction"],
        "an illegal instruction was encountered",
    ),
    row(
        716,
        "MISALIGNED_ADDRESS",
        &["MisalignedAddress"],
        "misaligned address",
    ),
    row(
        717,
        "INVALID_ADDRESS_SPACE",
        &["InvalidAddressSpace"],
        "operation not supported on global/shared address space",
    ),
    row(718, "INVALID_PC", &["InvalidPc"], "invalid program counter"),
    row(
        719,
        "LAUNCH_FAILED",
        &["LaunchFailure"],
        "unspecified launch failure",
    ),
    row(
        721,
        "TENSOR_MEMORY_LEAK",
        &["TensorMemoryLeak"],
        "tensor memory not completely freed",
    ),
    row(
        800,
        "NOT_PERMITTED",
        &["NotPermitted"],
        "operation not permitted",
    ),
    row(
        801,
        "NOT_SUPPORTED",
        &["NotSupported"],
        "operation not supported",
    ),
    row(
        802,
        "SYSTEM_NOT_READY",
        &["SystemNotReady"],
        "system not yet initialized",
    ),
    row(
        803,
        "SYSTEM_DRIVER_MISMATCH",
        &["SystemDriverMismatch"],
        "system has unsupported display driver",
    ),
    row(
        804,
        "COMPAT_NOT_SUPPORTED_ON_DEVICE",
        &["CompatNotSupportedOnDevice"],
        "forward compatibility was attempted",
    ),
    row(
        807,
        "MPS_SERVER_NOT_READY",
        &["MpsServerNotReady"],
        "MPS server is not ready",
    ),
    row(
        810,
        "MPS_CLIENT_TERMINATED",
        &["MpsClientTerminated"],
        "the MPS client has been terminated",
    ),
    row(
        911,
        "EXTERNAL_DEVICE",
        &["ExternalDevice"],
        "an async error has occured in external entity",
    ),
];

/// Regular expressions for what libraries say in words of their own.
pub(super) const PHRASES: &[(Meaning, &str)] = &[
    // cuBLAS, cuDNN, their kin, and AMD's counterparts.
    (
        Meaning::Fault,
        "(CU|HIP)[A-Z]+_STATUS_EXECUTION_FAILED|CUBLAS_STATUS_MAPPING_ERROR|(CU|HIP)FFT_EXEC_FAILED",
    ),
    (
        Meaning::OutOfMemory,
        "(CU|HIP)[A-Z]+_STATUS_ALLOC(ATION)?_FAILED|(CU|HIP)FFT_ALLOC_FAILED|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ),
    (
        Meaning::OutOfMemory,
        "rocblas_status_memory_error|miopenStatusAllocFailed",
    ),
    // What CUDA says as it writes a core dump, and what ROCm says as it aborts.
    (
        Meaning::Fault,
        "Detected an exception of type CUDBG_EXCEPTION_",
    ),
    (
        Meaning::Fault,
        "(Memory access fault|HW Exception) by GPU|HSA_STATUS_ERROR_(EXCEPTION|ILLEGAL_INSTRUCTION|MEMORY_APERTURE_VIOLATION|MEMORY_FAULT)",
    ),
    // Direct3D, by name and by number.
    (
        Meaning::Fault,
        "DXGI_ERROR_(DEVICE_(REMOVED|HUNG|RESET)|DRIVER_INTERNAL_ERROR)|(0[xX]| )887[aA]00(0[567]|20)|-20052705(2[123])|-2005270496",
    ),
    // Metal, and PyTorch on it.
    (
        Meaning::Fault,
        "k(IOGPU|IOAccel)CommandBufferCallbackError(Timeout|Hang|PageFault|InnocentVictim|SubmissionsIgnored|ImpactingInteractivity)|Caused GPU (Hang|Timeout|Address Fault) Error",
    ),
    (
        Meaning::OutOfMemory,
        "k(IOGPU|IOAccel)CommandBufferCallbackErrorOutOfMemory|MPS backend out of memory",
    ),
    // NCCL.
    (
        Meaning::Unspecified,
        "ncclUnhandledCudaError|NCCL.*unhandled cuda error",
    ),
    // Vulkan in C, in ash and in C++.
    (Meaning::Fault, "ERROR_DEVICE_LOST|ErrorDeviceLost"),
    (
        Meaning::OutOfMemory,
        "ERROR_OUT_OF_DEVICE_MEMORY|ErrorOutOfDeviceMemory",
    ),
    // wgpu and CubeCL.
    (
        Meaning::Fault,
        "Parent device is lost|The device is poisoned",
    ),
    (
        Meaning::OutOfMemory,
        "wgpu error: Out of Memory|out of device memory allocating",
    ),
    // PyTorch, JAX and Warp.
    (Meaning::OutOfMemory, "(CUDA|HIP) out of memory"),
    (
        Meaning::OutOfMemory,
        "RESOURCE_EXHAUSTED: .*(Out of memory|Failed to allocate request)",
    ),
    (
        Meaning::OutOfMemory,
        "Failed to allocate [0-9]+ bytes on device 'cuda",
    ),
];
