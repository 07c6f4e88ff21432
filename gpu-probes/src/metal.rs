//! The Metal probe: lists devices, and checks a kernel's result against the CPU's.

use std::ptr::NonNull;

use objc2::rc::Retained;
use objc2::runtime::ProtocolObject;
use objc2_foundation::{NSError, NSProcessInfo, ns_string};
use objc2_metal::{
    MTLBuffer, MTLCommandBuffer, MTLCommandBufferError, MTLCommandEncoder, MTLCommandQueue,
    MTLComputeCommandEncoder, MTLComputePipelineState, MTLCopyAllDevices, MTLDevice, MTLLibrary,
    MTLResourceOptions, MTLSize,
};

use crate::answer::{Device, Failure, Health};
use crate::pattern::{compare, pattern};

type Gpu = ProtocolObject<dyn MTLDevice>;

const GROUPS: usize = 8;
const THREADS_PER_GROUP: usize = 32;
const WORDS: usize = GROUPS * THREADS_PER_GROUP;
const KERNEL: &str =
    "kernel void probe(device uint *words [[buffer(0)]], uint index [[thread_position_in_grid]]) {
    words[index] = words[index] * 3u + index;
}";

/// Over SSH there may be no default device, so all are asked for.
pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    Ok(MTLCopyAllDevices()
        .iter()
        .map(|gpu| describe(&gpu))
        .collect())
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    let missing = || Failure::new(Health::Absent, format!("no Metal device {index}"));
    let gpu = MTLCopyAllDevices().iter().nth(index).ok_or_else(missing)?;
    let words = pattern(seed, WORDS);
    let found = run_kernel(&gpu, &words)?;
    let expected = |(word, index): (&u32, u32)| word.wrapping_mul(3).wrapping_add(index);
    let wanted: Vec<_> = words.iter().zip(0..).map(expected).collect();
    compare("the Metal kernel's output", &found, &wanted)?;
    Ok(describe(&gpu))
}

fn describe(gpu: &Gpu) -> Device {
    let system = NSProcessInfo::processInfo().operatingSystemVersionString();
    Device {
        name: gpu.name().to_string(),
        driver: format!("Metal, macOS {system}"),
        ..Device::default()
    }
}

fn compile(gpu: &Gpu) -> Result<Retained<ProtocolObject<dyn MTLComputePipelineState>>, Failure> {
    let broken = |error: Retained<NSError>| failure(Health::Broken, &error);
    let library = gpu
        .newLibraryWithSource_options_error(ns_string!(KERNEL), None)
        .map_err(broken)?;
    let function = library.newFunctionWithName(ns_string!("probe"));
    let function = function.ok_or_else(|| lacks(Health::Broken, "function"))?;
    gpu.newComputePipelineStateWithFunction_error(&function)
        .map_err(broken)
}

fn run_kernel(gpu: &Gpu, words: &[u32]) -> Result<Vec<u32>, Failure> {
    let pipeline = compile(gpu)?;
    // SAFETY: Metal copies as many bytes as `words` has.
    let buffer = unsafe {
        gpu.newBufferWithBytes_length_options(
            NonNull::from(words).cast(),
            size_of_val(words),
            MTLResourceOptions::StorageModeShared,
        )
    };
    let buffer = buffer.ok_or_else(|| lacks(Health::OutOfMemory, "buffer"))?;
    let queue = gpu.newCommandQueue();
    let commands = queue.as_ref().and_then(|queue| queue.commandBuffer());
    let commands = commands.ok_or_else(|| lacks(Health::Broken, "command buffer"))?;
    let encoder = commands.computeCommandEncoder();
    let encoder = encoder.ok_or_else(|| lacks(Health::Broken, "encoder"))?;

    let row = |width| MTLSize {
        width,
        height: 1,
        depth: 1,
    };
    encoder.setComputePipelineState(&pipeline);
    // SAFETY: the buffer outlives the commands, and has a word for each thread.
    unsafe { encoder.setBuffer_offset_atIndex(Some(&buffer), 0, 0) };
    encoder.dispatchThreadgroups_threadsPerThreadgroup(row(GROUPS), row(THREADS_PER_GROUP));
    encoder.endEncoding();
    commands.commit();
    commands.waitUntilCompleted();

    match commands.error() {
        Some(error) if error.code() == MTLCommandBufferError::OutOfMemory.0.cast_signed() => {
            Err(failure(Health::OutOfMemory, &error))
        }
        Some(error) => Err(failure(Health::Broken, &error)),
        None => {
            let start = buffer.contents().cast().as_ptr();
            // SAFETY: the buffer has this many words, and the GPU has finished with it.
            Ok(unsafe { std::slice::from_raw_parts(start, words.len()) }.to_vec())
        }
    }
}

fn failure(health: Health, error: &NSError) -> Failure {
    Failure::new(health, format!("Metal: {}", error.localizedDescription()))
}

fn lacks(health: Health, what: &str) -> Failure {
    Failure::new(health, format!("Metal made no {what}"))
}
