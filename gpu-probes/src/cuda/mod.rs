//! The CUDA probe: lists devices, and checks a kernel's result against the CPU's.

mod code;
mod driver;

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

pub use code::Code;
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUfunction, CUmodule, CUstream,
};
use driver::call;

use crate::answer::{Device, Failure};
use crate::pattern::{compare, pattern};

/// The probe's kernel, which the driver compiles for whatever device it has.
const PTX: &str = include_str!("probe.ptx");
const THREADS: usize = 256;
const BYTES: usize = THREADS * size_of::<u32>();

pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    driver::initialise()?;
    let mut count = 0;
    // SAFETY: the signature is cuda.h's, and the pointer is to a live integer.
    unsafe { call!(cuDeviceGetCount(&raw mut count => *mut i32)) }?;
    (0..count).map(|ordinal| Ok(describe(ordinal)?.1)).collect()
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    driver::initialise()?;
    let (handle, device) = describe(index as i32)?;
    let mut context = null_mut();
    let mut free = 0;
    let mut total = 0;
    // SAFETY: the signatures are cuda.h's, and each pointer is to a live local.
    unsafe {
        call!(cuDevicePrimaryCtxRetain(&raw mut context => *mut CUcontext, handle => CUdevice))?;
        call!(cuCtxSetCurrent(context => CUcontext))?;
        call!(cuMemGetInfo_v2(&raw mut free => *mut usize, &raw mut total => *mut usize))?;
    }
    let before = pattern(seed, THREADS);
    let (state, out) = launch(&before, seed)?;
    let (wanted_state, wanted_out) = expected(&before, seed);
    compare("the CUDA kernel's output", &out, &wanted_out)?;
    compare("the CUDA kernel's global", &state, &wanted_state)?;
    Ok(Device {
        free_memory: Some(free as u64),
        ..device
    })
}

fn describe(ordinal: i32) -> Result<(CUdevice, Device), Failure> {
    use CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    let mut handle = 0;
    let mut name = [0u8; 256];
    let mut version = 0;
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: the signatures are cuda.h's, each pointer is to a live local, and the name's last
    // byte stays 0.
    unsafe {
        call!(cuDeviceGet(&raw mut handle => *mut CUdevice, ordinal => i32))?;
        call!(cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, handle => CUdevice))?;
        call!(cuDeviceGetAttribute(&raw mut major => *mut i32, MAJOR as u32 => u32, handle => CUdevice))?;
        call!(cuDeviceGetAttribute(&raw mut minor => *mut i32, MINOR as u32 => u32, handle => CUdevice))?;
        call!(cuDriverGetVersion(&raw mut version => *mut i32))?;
    }
    let device = Device {
        name: CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        compute_capability: Some(format!("{major}.{minor}")),
        ..Device::default()
    };
    Ok((handle, device))
}

/// Runs the kernel in the current context, and returns its global and its output.
fn launch(before: &[u32], mut seed: u32) -> Result<(Vec<u32>, Vec<u32>), Failure> {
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
        call!(cuModuleLoadData(&raw mut module => *mut CUmodule, ptx.as_ptr() => *const c_char))?;
        call!(cuModuleGetFunction(
            &raw mut kernel => *mut CUfunction, module => CUmodule, c"probe".as_ptr() => *const c_char
        ))?;
        call!(cuModuleGetGlobal_v2(
            &raw mut global => *mut CUdeviceptr, &raw mut size => *mut usize,
            module => CUmodule, c"state".as_ptr() => *const c_char
        ))?;
        call!(cuMemAlloc_v2(&raw mut buffer => *mut CUdeviceptr, BYTES => usize))?;
        call!(cuMemcpyHtoD_v2(global => CUdeviceptr, before.as_ptr() => *const u32, BYTES => usize))?;
        let mut parameters: [*mut c_void; 2] = [(&raw mut buffer).cast(), (&raw mut seed).cast()];
        call!(cuLaunchKernel(
            kernel => CUfunction, 1 => u32, 1 => u32, 1 => u32, THREADS as u32 => u32, 1 => u32, 1 => u32, 0 => u32,
            null_mut() => CUstream, parameters.as_mut_ptr() => *mut *mut c_void, null_mut() => *mut *mut c_void
        ))?;
        // A launch is asynchronous: its faults surface only here, or in the copies.
        call!(cuCtxSynchronize())?;
        call!(cuMemcpyDtoH_v2(out.as_mut_ptr() => *mut u32, buffer => CUdeviceptr, BYTES => usize))?;
        call!(cuMemcpyDtoH_v2(state.as_mut_ptr() => *mut u32, global => CUdeviceptr, BYTES => usize))?;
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
