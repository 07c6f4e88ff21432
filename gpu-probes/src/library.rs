//! Calls a driver or NVML, whose library is loaded at run time.
//!
//! A probe exists to meet odd drivers. So each call looks its symbol up, and takes its result as a
//! plain number.

use std::ffi::{CStr, c_char};

use crate::answer::{Failure, Health};
use crate::code::Code;

/// `libcuda.so`, with no version, may be the toolkit's stub.
pub(crate) const CUDA_FILES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    &["libcuda.so.1", "libcuda.so"]
};

/// `call!(library, name(value => Type, …))`. Unsafe: the types must be the function's, and pointers
/// valid for it.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {
        $library
            .symbol::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name))
            .and_then(|function| $library.check(stringify!($name), function($($value),*)))
    };
}
pub(crate) use call;

/// It is never unloaded.
pub(crate) struct Library {
    api: &'static str,
    handle: &'static libloading::Library,
    name_of_code: NameOfCode,
}

/// Asks the library for the name of a code. It is null or a static string.
pub(crate) type NameOfCode = fn(&Library, u32) -> Option<*const c_char>;

impl Library {
    /// Loads the first of `files` that can be.
    pub(crate) fn load(
        api: &'static str,
        files: &[&str],
        name_of_code: NameOfCode,
    ) -> Result<Self, Failure> {
        // SAFETY: loading a driver runs its initialisers, which is what any program that uses it does.
        let loaded = files
            .iter()
            .find_map(|file| unsafe { libloading::Library::new(file) }.ok());
        let absent = || {
            Failure::new(
                Health::Absent,
                format!("no {api} driver: {} cannot be loaded", files[0]),
            )
        };
        Ok(Self {
            api,
            handle: Box::leak(Box::new(loaded.ok_or_else(absent)?)),
            name_of_code,
        })
    }

    /// # Safety
    /// `F` must be the function's type.
    pub(crate) unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F, Failure> {
        // SAFETY: the caller vouches for the type.
        let found = unsafe { self.handle.get::<F>(name.as_bytes()) };
        found.map(|symbol| *symbol).map_err(|_| {
            Failure::new(
                Health::Refused,
                format!("the {} driver has no {name}", self.api),
            )
        })
    }

    pub(crate) fn check(&self, function: &str, code: u32) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        let name = match (self.name_of_code)(self, code) {
            // SAFETY: the library's names are static strings.
            Some(name) if !name.is_null() => unsafe { CStr::from_ptr(name) }.to_string_lossy(),
            _ => "an unknown code".into(),
        };
        let reason = format!("{function} returned {} error {code} ({name})", self.api);
        Err(Failure {
            is_busy: Code(code).is_busy(),
            ..Failure::new(Code(code).health(), reason)
        })
    }
}

/// The text that a library has written into `buffer`.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
