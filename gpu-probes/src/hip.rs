//! The HIP probe: lists devices, and checks words that one has filled and copied.
//!
//! HIP has no portable form of a kernel that a driver would compile, so it runs none of ours.

use std::ffi::c_char;
use std::ptr::null_mut;

use crate::answer::{Device, Failure};
use crate::library::{Library, call, text_in};
use crate::pattern::{compare, pattern};

/// The runtime's file has ROCm's major version, and its folder may be unknown to the loader.
const FILES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &[
        "libamdhip64.so",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "/opt/rocm/lib/libamdhip64.so",
    ]
};
const WORDS: usize = 4096;
const BYTES: usize = WORDS * size_of::<u32>();
// The directions of a copy.
const TO_DEVICE: u32 = 1;
const TO_HOST: u32 = 2;
const WITHIN_DEVICE: u32 = 3;

pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    let (runtime, count) = initialise()?;
    (0..count)
        .map(|ordinal| describe(&runtime, ordinal))
        .collect()
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    let (runtime, _) = initialise()?;
    let device = describe(&runtime, index as i32)?;
    let mut free = 0;
    let mut total = 0;
    // SAFETY: the signatures are hip_runtime_api.h's, and each pointer is to a live local.
    unsafe {
        call!(runtime, hipSetDevice(index as i32 => i32))?;
        call!(runtime, hipMemGetInfo(&raw mut free => *mut usize, &raw mut total => *mut usize))?;
    }
    let mut wanted = pattern(seed, WORDS);
    let found = round_trip(&runtime, &wanted, seed)?;
    wanted[..WORDS / 2].fill(seed);
    compare("the HIP buffer", &found, &wanted)?;
    Ok(Device {
        free_memory: Some(free as u64),
        ..device
    })
}

/// The runtime, and how many devices it has.
fn initialise() -> Result<(Library, i32), Failure> {
    let library_folder = if cfg!(windows) { "bin" } else { "lib" };
    let roots = ["ROCM_PATH", "HIP_PATH"].map(std::env::var).into_iter();
    let named = roots.flatten().flat_map(|root| {
        let in_root = move |file| format!("{root}/{library_folder}/{file}");
        FILES.iter().map(in_root)
    });
    let named = Vec::from_iter(named);
    let files = named
        .iter()
        .map(String::as_str)
        .chain(FILES.iter().copied());
    let with_advice = |failure: Failure| Failure {
        reason: format!(
            "{}; if a wheel carries ROCm, set ROCM_PATH to the folder above its {library_folder}",
            failure.reason
        ),
        ..failure
    };
    let runtime =
        Library::load("HIP", &Vec::from_iter(files), name_of_code).map_err(with_advice)?;
    let mut count = 0;
    // SAFETY: the signature is hip_runtime_api.h's, and the pointer is to a live integer.
    unsafe { call!(runtime, hipGetDeviceCount(&raw mut count => *mut i32)) }?;
    Ok((runtime, count))
}

fn name_of_code(runtime: &Library, code: u32) -> Option<*const c_char> {
    type GetErrorName = unsafe extern "C" fn(u32) -> *const c_char;
    // SAFETY: the signature is hip_runtime_api.h's.
    Some(unsafe { runtime.symbol::<GetErrorName>("hipGetErrorName").ok()?(code) })
}

fn describe(runtime: &Library, ordinal: i32) -> Result<Device, Failure> {
    let mut handle = 0;
    let mut name = [0u8; 256];
    let mut version = 0;
    // SAFETY: the signatures are hip_runtime_api.h's, each pointer is to a live local, and the
    // name's last byte stays 0.
    unsafe {
        call!(runtime, hipDeviceGet(&raw mut handle => *mut i32, ordinal => i32))?;
        call!(runtime, hipDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, handle => i32))?;
        call!(runtime, hipDriverGetVersion(&raw mut version => *mut i32))?;
    }
    let major = version / 10_000_000;
    let minor = version / 100_000 % 100;
    let patch = version % 100_000;
    Ok(Device {
        name: text_in(&name),
        driver: format!("HIP {major}.{minor}.{patch}"),
        ..Device::default()
    })
}

/// Copies `words` to the device, fills their first half with `fill` there, and copies them to
/// another buffer.
fn round_trip(runtime: &Library, words: &[u32], fill: u32) -> Result<Vec<u32>, Failure> {
    let mut first = null_mut();
    let mut second = null_mut();
    let mut found = vec![0u32; WORDS];
    // SAFETY: the signatures are hip_runtime_api.h's, and every buffer holds `BYTES`.
    unsafe {
        let copy = |to, from, direction| call!(runtime, hipMemcpy(to => *mut u32, from => *const u32, BYTES => usize, direction => u32));
        call!(runtime, hipMalloc(&raw mut first => *mut *mut u32, BYTES => usize))?;
        call!(runtime, hipMalloc(&raw mut second => *mut *mut u32, BYTES => usize))?;
        copy(first, words.as_ptr(), TO_DEVICE)?;
        call!(runtime, hipMemsetD32(first => *mut u32, fill => u32, WORDS / 2 => usize))?;
        copy(second, first.cast_const(), WITHIN_DEVICE)?;
        call!(runtime, hipDeviceSynchronize())?;
        copy(found.as_mut_ptr(), second.cast_const(), TO_HOST)?;
    }
    Ok(found)
}
