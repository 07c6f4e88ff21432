//! The table against errors in the shapes that libraries give them.

use shardwatch_reports::Outcome::{self, DeviceFault, Oom, Refused};
use shardwatch_reports::record::Phase;

use super::DeviceErrors;
use crate::model::{Cause, Problem};

const NCCL: &str = "NCCL error in: NCCLUtils.hpp:275, unhandled cuda error\nncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n";

fn of_exception(class: &str, message: &str) -> Option<Outcome> {
    let cause = Cause {
        classes: vec![class.into()],
        message: message.into(),
        code: None,
        hidden: false,
    };
    DeviceErrors::in_cause(&cause).outcome()
}

fn of_output(output: &str) -> Option<Outcome> {
    DeviceErrors::in_output(&Problem::new(Phase::Call, ""), output).outcome()
}

#[test]
fn a_text_means_the_same_in_an_exception_a_panic_and_an_output() {
    let faults = [
        "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm(...)`",
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART",
        "CUDA driver error: misaligned address",
        "HIP error: an illegal memory access was encountered",
        "Triton Error [HIP]:  Code: 700, Messsage: ",
        "Triton Error [CUDA]: tensor memory not completely freed",
        "[700] Call to cuCtxSynchronize results in CUDA_ERROR_ILLEGAL_ADDRESS",
        "CUDA error detected: 700",
        "DriverError(CUDA_ERROR_LAUNCH_FAILED, \"\")",
        "at stream.hpp:9: cudaErrorIllegalAddress",
        "hipErrorLaunchTimeOut",
        "vk::Queue::submit: ErrorDeviceLost",
        "expected cudaSuccess, got cudaErrorAssert",
        "Memory access fault by GPU node-2 (Agent handle: 0x1) on address 0x7f",
        "aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
        "Present failed with DXGI_ERROR_DEVICE_RESET",
        "Map failed with HRESULT 0x887a0006",
        "HRESULT -2005270523",
        "Exception(3) tid(1f4) 887A0005 The GPU device instance has been suspended",
        "Caused GPU Hang Error (IOAF code 3)",
        "(0000000b:kIOGPUCommandBufferCallbackErrorPageFault)",
        "CUDA error 911 (cudaErrorUnknownToUs)",
        NCCL,
    ];
    let lacks_of_memory = [
        "CUBLAS_STATUS_ALLOC_FAILED",
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.",
        "Failed to allocate 64 bytes on device 'cuda:0'",
        "cudaMalloc(&buffer, size) failed: out of memory",
        "Warp CUDA error 2: ",
        "ERROR_OUT_OF_DEVICE_MEMORY",
        "MPS backend out of memory (MPS allocated: 7.9 GB)",
        "(00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        &format!("{NCCL}Cuda failure 2 'out of memory'"),
    ];
    let neither = [
        "RESOURCE_EXHAUSTED: no space left on the disk",
        "sqlite: out of memory",
        "HIP error 911 (hipErrorInvalidChannelDescriptor)",
        "HIP error: no ROCm-capable device is detected",
        "CreateSwapChain failed with 0x887A0001",
        "socket: operation not supported",
        "src/cuda/a.cc:3: runtime error: load of misaligned address 0x1",
        "CUDA error: 2 devices are needed",
        "cudaErrorInvalidDeviceFunction",
        "expected VK_ERROR_DEVICE_LOST",
        "it should raise cudaErrorIllegalAddress",
        "cudaErrorNoKernelImageForDevice",
        &format!("{NCCL}Cuda failure 'invalid device ordinal'"),
    ];
    for (texts, wanted) in [
        (&faults[..], Some(DeviceFault)),
        (&lacks_of_memory, Some(Oom)),
        (&neither, None),
    ] {
        for text in texts {
            for class in ["RuntimeError", "numba.CudaAPIError", "panic", "exception"] {
                assert_eq!(of_exception(class, text), wanted, "{class}: {text}");
            }
            assert_eq!(of_output(text), wanted, "{text}");
            for class in ["AssertionError", "KeyError"] {
                assert_eq!(of_exception(class, text), None, "{class}: {text}");
            }
        }
    }
}

#[test]
fn only_a_known_form_is_a_refusal() {
    for text in [
        "CUDA error: no kernel image is available for execution on the device",
        "HIP error: no kernel image is available for execution on the device",
        "Triton Error [CUDA]: operation not supported",
        "CUDA error: PTX JIT compiler library not found",
    ] {
        assert_eq!(of_exception("RuntimeError", text), Some(Refused), "{text}");
        assert_eq!(of_exception("ValueError", text), None, "{text}");
        assert_eq!(of_output(text), None, "{text}");
    }
}

#[test]
fn an_output_counts_for_what_it_says_and_not_for_what_it_quotes() {
    let equality = "k.cc:5: Failure\nExpected equality of these values:\n";
    let chatter = "step\n".repeat(20);
    for (output, wanted) in [
        (format!("{equality}  cudaSuccess\n    Which is: 0\n  sync()\n    Which is: 700\n"), Some(DeviceFault)),
        (format!("{equality}  0\n  status\n    Which is: 700\nunspecified launch failure\n"), Some(DeviceFault)),
        (format!("{equality}  cudaErrorIllegalAddress\n    Which is: 700\n  code()\n    Which is: 1\n"), None),
        ("Expected: f() doesn't throw.\n  Actual: it throws x with description \"cudaErrorAssert\".".into(), Some(DeviceFault)),
        ("Expected: (a) != (cudaErrorIllegalAddress), actual: 700 vs 700".into(), None),
        ("[  FAILED  ] Errors.cudaErrorIllegalAddress (0 ms)".into(), None),
        ("Error: no sync\n\nCaused by:\n    DriverError(CUDA_ERROR_ASSERT)".into(), Some(DeviceFault)),
        ("E   AssertionError: no CUDA_ERROR_ASSERT here".into(), None),
        (format!("cudaErrorIllegalAddress\n{chatter}"), Some(DeviceFault)),
        (format!("cudaErrorMemoryAllocation, so trying less\n{chatter}"), None),
    ] {
        assert_eq!(of_output(&output), wanted, "{output}");
    }
}
