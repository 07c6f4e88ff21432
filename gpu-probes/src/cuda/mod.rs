//! The CUDA probe: lists devices, and checks a kernel's result against the CPU's.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

use crate::answer::{Device, Failure};
use crate::library::{CUDA_FILES, Library, call, text_in};
use crate::pattern::{compare, pattern};
use crate::watch::driver_version;

// These are as in cuda.h.
type CUdevice = i32;
type CUdeviceptr = u64;
type CUcontext = *mut c_void;
type CUmodule = *mut c_void;
type CUfunction = *mut c_void;
type CUstream = *mut c_void;
// Attributes of a device.
const COMPUTE_MODE: u32 = 20;
const MAJOR: u32 = 75;
const MINOR: u32 = 76;
const EXCLUSIVE_PROCESS_MODE: i32 = 3;

/// The probe's kernel, which the driver compiles for whatever device it has.
const PTX: &str = include_str!("probe.ptx");
const THREADS: usize = 256;
const BYTES: usize = THREADS * size_of::<u32>();

fn initialise() -> Result<Library, Failure> {
    let driver = Library::load("CUDA", CUDA_FILES, name_of_code)?;
    // SAFETY: the signature is cuda.h's, and takes no pointer.
    unsafe { call!(driver, cuInit(0 => u32)) }?;
    Ok(driver)
}

fn name_of_code(driver: &Library, code: u32) -> Option<*const c_char> {
    type GetErrorName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: the signature is cuda.h's, and the pointer is to a live local.
    unsafe { driver.symbol::<GetErrorName>("cuGetErrorName").ok()?(code, &raw mut name) };
    Some(name)
}

/// As NVML writes it. That numbers devices in an order of its own.
fn management_id(driver: &Library, handle: CUdevice) -> Result<String, Failure> {
    let mut uuid = [0u8; 16];
    // SAFETY: the signature is cuda.h's, and the array has the size of a `CUuuid`.
    unsafe { call!(driver, cuDeviceGetUuid(uuid.as_mut_ptr() => *mut u8, handle => CUdevice)) }?;
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    Ok(format!("GPU-{}", groups.join("-")))
}

pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    let driver = &initialise()?;
    let mut count = 0;
    // SAFETY: the signature is cuda.h's, and the pointer is to a live integer.
    unsafe { call!(driver, cuDeviceGetCount(&raw mut count => *mut i32)) }?;
    (0..count)
        .map(|ordinal| Ok(describe(driver, ordinal)?.1))
        .collect()
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    let driver = &initialise()?;
    let (handle, device) = describe(driver, index as i32)?;
    let mut context = null_mut();
    let mut free = 0;
    let mut total = 0;
    // SAFETY: the signatures are cuda.h's, and each pointer is to a live local.
    unsafe {
        call!(driver, cuDevicePrimaryCtxRetain(&raw mut context => *mut CUcontext, handle => CUdevice))?;
        call!(driver, cuCtxSetCurrent(context => CUcontext))?;
        call!(driver, cuMemGetInfo_v2(&raw mut free => *mut usize, &raw mut total => *mut usize))?;
    }
    let before = pattern(seed, THREADS);
    let (state, out) = launch(driver, &before, seed)?;
    let (wanted_state, wanted_out) = expected(&before, seed);
    compare("the CUDA kernel's output", &out, &wanted_out)?;
    compare("the CUDA kernel's global", &state, &wanted_state)?;
    Ok(Device {
        free_memory: Some(free as u64),
        ..device
    })
}

fn describe(driver: &Library, ordinal: i32) -> Result<(CUdevice, Device), Failure> {
    let mut handle = 0;
    let mut name = [0u8; 256];
    let mut version = 0;
    let mut major = 0;
    let mut minor = 0;
    let mut mode = 0;
    // SAFETY: the signatures are cuda.h's, each pointer is to a live local, and the name's last
    // byte stays 0.
    unsafe {
        call!(driver, cuDeviceGet(&raw mut handle => *mut CUdevice, ordinal => i32))?;
        call!(driver, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, handle => CUdevice))?;
        call!(driver, cuDeviceGetAttribute(&raw mut major => *mut i32, MAJOR => u32, handle => CUdevice))?;
        call!(driver, cuDeviceGetAttribute(&raw mut minor => *mut i32, MINOR => u32, handle => CUdevice))?;
        call!(driver, cuDeviceGetAttribute(&raw mut mode => *mut i32, COMPUTE_MODE => u32, handle => CUdevice))?;
        call!(driver, cuDriverGetVersion(&raw mut version => *mut i32))?;
    }
    let device = Device {
        name: text_in(&name),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        driver_version: driver_version().ok(),
        management_id: management_id(driver, handle).ok(),
        is_exclusive: mode == EXCLUSIVE_PROCESS_MODE,
        compute_capability: Some(format!("{major}.{minor}")),
        ..Device::default()
    };
    Ok((handle, device))
}

/// Runs the kernel in the current context, and returns its global and its output.
fn launch(
    driver: &Library,
    before: &[u32],
    mut seed: u32,
) -> Result<(Vec<u32>, Vec<u32>), Failure> {
    let ptx = CString::new(PTX).expect("the PTX has no NUL");
    let mut module = null_mut();
    let mut kernel = null_mut();
    let mut global = 0;
    let mut size = 0;
    let mut buffer = 0;
    let mut state = vec![0u32; THREADS];
    let mut out = vec![0u32; THREADS];
    // SAFETY: the signatures are cuda.h's. Every host buffer holds `BYTES`, and the parameters are
    // the kernel's.
    unsafe {
        call!(driver, cuModuleLoadData(&raw mut module => *mut CUmodule, ptx.as_ptr() => *const c_char))?;
        call!(driver, cuModuleGetFunction(
            &raw mut kernel => *mut CUfunction, module => CUmodule, c"probe".as_ptr() => *const c_char
        ))?;
        call!(driver, cuModuleGetGlobal_v2(
            &raw mut global => *mut CUdeviceptr, &raw mut size => *mut usize,
            module => CUmodule, c"state".as_ptr() => *const c_char
        ))?;
        call!(driver, cuMemAlloc_v2(&raw mut buffer => *mut CUdeviceptr, BYTES => usize))?;
        call!(driver, cuMemcpyHtoD_v2(global => CUdeviceptr, before.as_ptr() => *const u32, BYTES => usize))?;
        let mut parameters: [*mut c_void; 2] = [(&raw mut buffer).cast(), (&raw mut seed).cast()];
        call!(driver, cuLaunchKernel(
            kernel => CUfunction, 1 => u32, 1 => u32, 1 => u32, THREADS as u32 => u32, 1 => u32, 1 => u32, 0 => u32,
            null_mut() => CUstream, parameters.as_mut_ptr() => *mut *mut c_void, null_mut() => *mut *mut c_void
        ))?;
        // A launch is asynchronous: its faults surface only here, or in the copies.
        call!(driver, cuCtxSynchronize())?;
        call!(driver, cuMemcpyDtoH_v2(out.as_mut_ptr() => *mut u32, buffer => CUdeviceptr, BYTES => usize))?;
        call!(driver, cuMemcpyDtoH_v2(state.as_mut_ptr() => *mut u32, global => CUdeviceptr, BYTES => usize))?;
    }
    Ok((state, out))
}

fn expected(before: &[u32], seed: u32) -> (Vec<u32>, Vec<u32>) {
    let state: Vec<_> = before
        .iter()
        .map(|word| word.wrapping_mul(1_664_525).wrapping_add(seed))
        .collect();
    let out = (0..THREADS)
        .map(|thread| state[(thread + 1) % THREADS] ^ before[thread])
        .collect();
    (state, out)
}
