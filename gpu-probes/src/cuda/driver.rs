//! Calls the CUDA driver that cudarc loads.
//!
//! cudarc's own wrappers panic on a missing symbol and return a Rust enum, for which an unknown
//! code is undefined behaviour. A probe exists to meet such drivers, so each call here looks its
//! symbol up and takes a plain `u32`.

use std::ffi::{CStr, c_char};

use cudarc::driver::sys;

use super::code::Code;
use crate::answer::{Failure, Health};

/// `call!(cuName(value => Type, …))`. Unsafe: the types must be the function's, and pointers valid for it.
macro_rules! call {
    ($name:ident($($value:expr => $type:ty),*)) => {
        $crate::cuda::driver::symbol::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name))
            .and_then(|function| $crate::cuda::driver::check(stringify!($name), function($($value),*)))
    };
}
pub(super) use call;

pub(super) fn initialise() -> Result<(), Failure> {
    // SAFETY: loading the driver runs its initialisers, which is what any CUDA program does.
    if !unsafe { sys::is_culib_present() } {
        return Err(Failure::new(
            Health::Absent,
            "no CUDA driver: libcuda.so cannot be loaded",
        ));
    }
    // SAFETY: the signature is cuda.h's, and takes no pointer.
    unsafe { call!(cuInit(0 => u32)) }
}

/// # Safety
/// `F` must be the function's type, and `initialise` must have found the driver.
pub(super) unsafe fn symbol<F: Copy>(name: &str) -> Result<F, Failure> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    let found = unsafe { sys::culib().get::<F>(name.as_bytes()) };
    found
        .map(|symbol| *symbol)
        .map_err(|_| Failure::new(Health::Refused, format!("the CUDA driver has no {name}")))
}

pub(super) fn check(function: &str, code: u32) -> Result<(), Failure> {
    if code == 0 {
        return Ok(());
    }
    let mut name = std::ptr::null();
    // SAFETY: the signature is cuda.h's, and the driver stores either null or a static string.
    let name = unsafe {
        if let Ok(get) =
            symbol::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>("cuGetErrorName")
        {
            get(code, &raw mut name);
        }
        if name.is_null() {
            "an unknown code".into()
        } else {
            CStr::from_ptr(name).to_string_lossy()
        }
    };
    Err(Failure::new(
        Code(code).health(),
        format!("{function} returned CUDA error {code} ({name})"),
    ))
}
