//! A stand-in for NVIDIA's driver and for AMD's runtime, built by the `*-stand-in` cases.
//! `STAND_IN` says how it behaves.
//!
//! It interprets the PTX that it is given, so the probe's kernel and its CPU twin are checked
//! against each other. Device pointers are host pointers.

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

static PTX: OnceLock<String> = OnceLock::new();
static GLOBAL: OnceLock<u64> = OnceLock::new();

fn is(behaviour: &str) -> bool {
    std::env::var("STAND_IN").is_ok_and(|value| value == behaviour)
}

fn visible() -> Vec<String> {
    let list = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0,1".into());
    list.split(',')
        .map(|id| id.trim_start_matches("GPU-"))
        .take_while(|id| ["0", "1"].contains(id))
        .map(Into::into)
        .collect()
}

/// Whether a test has asked for this trouble by making a file, which lasts for one call.
fn has_once(trouble: &str) -> bool {
    std::fs::remove_file(trouble).is_ok()
}

fn allocate(bytes: usize) -> u64 {
    vec![0u32; bytes / 4].leak().as_mut_ptr() as u64
}

macro_rules! driver {
    ($($(#[$when:meta])? fn $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        $(#[$when])?
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> u32 {
            // SAFETY: the caller passes pointers that are valid as cuda.h requires.
            unsafe { $body }
        }
    )*};
}

driver! {
    fn cuInit(_flags: u32) {
        if is("stub") && cfg!(feature = "old") { return 34 }
        if has_once("recovering") { return 807 }
        if is("no-device") || visible().is_empty() { 100 } else { 0 }
    }
    fn cuDriverGetVersion(version: *mut i32) { *version = 12040; 0 }
    fn cuDeviceGetCount(count: *mut i32) { *count = visible().len() as i32; 0 }
    fn cuDeviceGet(device: *mut i32, ordinal: i32) { *device = ordinal; 0 }
    fn cuDeviceGetName(name: *mut u8, _length: i32, _device: i32) { name.copy_from(c"Stand-in".as_ptr().cast(), 9); 0 }
    fn cuDeviceGetAttribute(value: *mut i32, which: u32, _device: i32) {
        *value = match which { 75 => 9, 20 if is("exclusive") => 3, _ => 0 };
        0
    }
    fn cuDevicePrimaryCtxRetain(context: *mut u64, _device: i32) { *context = 1; if has_once("busy") || is("taken") { 46 } else { 0 } }
    fn cuCtxSetCurrent(_context: u64) { if is("unknown-code") { 31337 } else { 0 } }
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) {
        let is_full = is("full") || has_once("full");
        *free = if is_full { 1 << 20 } else { 8 << 30 };
        *total = 8 << 30;
        0
    }
    fn cuModuleLoadData(module: *mut u64, image: *const c_char) {
        PTX.get_or_init(|| CStr::from_ptr(image).to_string_lossy().into_owned());
        *module = 1;
        0
    }
    fn cuModuleGetFunction(function: *mut u64, _module: u64, name: *const c_char) {
        *function = 1;
        if PTX.wait().contains(&format!(".entry {}(", CStr::from_ptr(name).to_string_lossy())) { 0 } else { 500 }
    }
    fn cuModuleGetGlobal_v2(pointer: *mut u64, bytes: *mut usize, _module: u64, _name: *const c_char) {
        *pointer = *GLOBAL.get_or_init(|| allocate(1024));
        *bytes = 1024;
        0
    }
    fn cuMemAlloc_v2(pointer: *mut u64, bytes: usize) { *pointer = allocate(bytes); if is("out-of-memory") { 2 } else { 0 } }
    fn cuMemcpyHtoD_v2(to: *mut u8, from: *const u8, bytes: usize) { to.copy_from(from, bytes); 0 }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: *const u8, bytes: usize) {
        to.copy_from(from, bytes);
        *to.add(bytes - 1) ^= u8::from(is("wrong-values"));
        if is("sticky") || (is("first-is-dead") && visible()[0] == "0") { 700 } else { 0 }
    }
    fn cuCtxSynchronize() {
        if is("crash") { std::process::abort() }
        if is("hang") { std::thread::sleep(std::time::Duration::from_secs(120)) }
        0
    }
    #[cfg(not(feature = "old"))]
    fn cuLaunchKernel(
        _function: u64, _grid_x: u32, _grid_y: u32, _grid_z: u32, threads: u32, _block_y: u32, _block_z: u32,
        _shared: u32, _stream: u64, parameters: *const *const u64, _extra: u64
    ) {
        interpret(threads.into(), **parameters, (*parameters.add(1)).cast::<u32>().read().into());
        0
    }
}

driver! {
    fn nvmlInit_v2() { 0 }
    fn nvmlSystemGetDriverVersion(version: *mut u8, _length: u32) { version.copy_from(c"550.1".as_ptr().cast(), 6); 0 }
    fn hipGetDeviceCount(count: *mut i32) { cuDeviceGetCount(count); cuInit(0) }
    fn hipDeviceGet(device: *mut i32, ordinal: i32) { cuDeviceGet(device, ordinal) }
    fn hipDeviceGetName(name: *mut u8, length: i32, device: i32) { cuDeviceGetName(name, length, device) }
    fn hipDriverGetVersion(version: *mut i32) { *version = 60_241_134; 0 }
    fn hipSetDevice(_ordinal: i32) { 0 }
    fn hipMemGetInfo(free: *mut usize, total: *mut usize) { cuMemGetInfo_v2(free, total) }
    fn hipMalloc(pointer: *mut u64, bytes: usize) { cuMemAlloc_v2(pointer, bytes) }
    fn hipMemcpy(to: *mut u8, from: *const u8, bytes: usize, _direction: u32) { cuMemcpyDtoH_v2(to, from, bytes) }
    fn hipMemsetD32(to: *mut u32, word: u32, count: usize) {
        if !is("idle") { std::slice::from_raw_parts_mut(to, count).fill(word) }
        0
    }
    fn hipDeviceSynchronize() { cuCtxSynchronize() }
}

/// Runs each thread up to a barrier before any goes past it.
#[cfg_attr(feature = "old", allow(dead_code))]
unsafe fn interpret(threads: u64, out: u64, seed: u64) {
    let body = PTX.wait().split(['{', '}']).nth(1).unwrap();
    let known = |thread| {
        HashMap::from([
            ("out", out),
            ("seed", seed),
            ("state", *GLOBAL.wait()),
            ("%tid.x", thread),
        ])
    };
    let mut registers: Vec<_> = (0..threads).map(known).collect();
    for stretch in body.split("bar.sync 0;") {
        for registers in &mut registers {
            for statement in stretch.split(';') {
                let words: Vec<_> = statement
                    .split([' ', '\n', ',', '[', ']'])
                    .filter(|word| !word.is_empty())
                    .collect();
                let value = |at: usize| words[at].parse().unwrap_or_else(|_| registers[words[at]]);
                // SAFETY: the kernel computes addresses within what the probe allocated.
                let result = unsafe {
                    match words.first().copied() {
                        None | Some(".reg" | "ret") => continue,
                        Some(
                            "ld.param.u64" | "ld.param.u32" | "mov.u32" | "mov.u64"
                            | "cvta.to.global.u64",
                        ) => value(2),
                        Some("mul.wide.u32") => value(2) * value(3),
                        Some("add.s64" | "add.s32") => value(2) + value(3),
                        Some("and.b32") => value(2) & value(3),
                        Some("xor.b32") => value(2) ^ value(3),
                        Some("mad.lo.s32") => (value(2) * value(3) + value(4)) & 0xffff_ffff,
                        Some("ld.volatile.global.u32") => (value(2) as *const u32).read().into(),
                        Some("st.volatile.global.u32" | "st.global.u32") => {
                            (value(1) as *mut u32).write(value(2) as u32);
                            continue;
                        }
                        Some(other) => panic!("the stand-in does not know {other}"),
                    }
                };
                registers.insert(words[1], result);
            }
        }
    }
}
