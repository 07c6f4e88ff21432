//! Names the code in another process, through Windows' `dbghelp`.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::ptr::without_provenance_mut;

use shardwatch_unwinder::{Detail, readable_name};
use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGEHLP_LINEW64, SYMBOL_INFOW, SYMFLAG_EXPORT, SYMOPT_DEFERRED_LOADS,
    SYMOPT_FAIL_CRITICAL_ERRORS, SYMOPT_IGNORE_CVREC, SYMOPT_IGNORE_IMAGEDIR, SYMOPT_LOAD_LINES,
    SYMOPT_NO_PROMPTS, SYMOPT_PUBLICS_ONLY, SYMOPT_UNDNAME, SymCleanup, SymFromAddrW,
    SymFunctionTableAccess64, SymGetLineFromAddrW64, SymGetModuleBase64, SymInitializeW,
    SymSetOptions,
};
use windows_sys::Win32::System::ProcessStatus::K32GetModuleFileNameExW;
use windows_sys::Win32::System::Threading::{PROCESS_QUERY_INFORMATION, PROCESS_VM_READ};

use crate::process::stack::Frame;
use crate::sys::Pid;
use crate::sys::windows::handles::{check, text_at, text_in, wide};
use crate::sys::windows::inspect::{self, LONGEST_PATH};

const LONGEST_NAME: usize = 1024;
/// A function that calls no other has no entry in the unwind table. It is seldom longer than this.
const LONGEST_LEAF: u64 = 256;

pub(super) struct Symbols(OwnedHandle);

/// A symbol with room for its name, which `dbghelp` writes past the structure's end.
#[repr(C)]
struct NamedSymbol {
    info: SYMBOL_INFOW,
    rest_of_name: [u16; LONGEST_NAME],
}

struct Symbol {
    name: String,
    is_export: bool,
    /// In bytes, up to the address that was asked about.
    distance: u64,
}

impl Symbols {
    /// Only `Detail::Lines` reads `.pdb` files.
    pub(super) fn of(pid: Pid, detail: Detail) -> io::Result<Self> {
        let symbols = Self(inspect::open(
            pid,
            PROCESS_QUERY_INFORMATION | PROCESS_VM_READ,
        )?);
        // A path of our own keeps it from the symbol servers in `_NT_SYMBOL_PATH`.
        let program = symbols.library_at(0);
        let folder = program.rsplit_once('/').map_or(".", |(folder, _)| folder);
        let (search_path, mut options) = match detail {
            // Microsoft's `dbghelp` must be left no place to look, and the program is no folder.
            // Wine's heeds only the last option.
            Detail::Symbols => (
                wide(&program),
                SYMOPT_IGNORE_CVREC | SYMOPT_IGNORE_IMAGEDIR | SYMOPT_PUBLICS_ONLY,
            ),
            Detail::Lines => (wide(folder), SYMOPT_LOAD_LINES),
        };
        options |= SYMOPT_DEFERRED_LOADS
            | SYMOPT_FAIL_CRITICAL_ERRORS
            | SYMOPT_NO_PROMPTS
            | SYMOPT_UNDNAME;
        // SAFETY: the handle is open, the path ends in a zero, and only this thread uses `dbghelp`.
        unsafe {
            SymSetOptions(options);
            check(SymInitializeW(symbols.process(), search_path.as_ptr(), 1))?;
        }
        Ok(symbols)
    }

    pub(super) fn process(&self) -> RawHandle {
        self.0.as_raw_handle()
    }

    /// If the code at `address` `has_called` another frame, the call lies just before it.
    pub(super) fn frame(&self, address: u64, has_called: bool) -> Frame {
        let instruction = address - u64::from(has_called);
        let mut frame = Frame {
            address: Some(address),
            ..Frame::default()
        };
        // SAFETY: it takes no pointer.
        let base = unsafe { SymGetModuleBase64(self.process(), instruction) };
        if base == 0 {
            return frame;
        }
        frame.library = self.library_at(base);
        frame.offset = Some(address - base);
        frame.function = self.function_at(instruction, base).unwrap_or_default();
        match self.line_at(instruction) {
            Some((file, line)) => {
                frame.file = file;
                frame.line = Some(line);
            }
            None => frame.file = frame.library.clone(),
        }
        frame
    }

    /// The file that is loaded at `base`, or the program for 0.
    fn library_at(&self, base: u64) -> String {
        let mut path = [0; LONGEST_PATH];
        let module = without_provenance_mut(base as usize);
        // SAFETY: the call writes no more than the length that is given.
        unsafe {
            K32GetModuleFileNameExW(
                self.process(),
                module,
                path.as_mut_ptr(),
                LONGEST_PATH as u32,
            )
        };
        text_in(&path).replace('\\', "/")
    }

    /// With no debug information the nearest symbol is an export, which is mostly another
    /// function's. So that counts only if the function starts there.
    fn function_at(&self, instruction: u64, base: u64) -> Option<String> {
        let nearest = self.symbol_before(instruction);
        let symbol = match (nearest, self.start_of_function(instruction)) {
            (Some(symbol), _) if !symbol.is_export => Some(symbol),
            (_, Some(start)) => self
                .symbol_before(base + start)
                .filter(|symbol| symbol.distance == 0),
            (nearest, None) => nearest.filter(|symbol| symbol.distance < LONGEST_LEAF),
        };
        symbol.map(|symbol| readable_name(&symbol.name))
    }

    /// Wine 8 finds an export only at its very first byte.
    fn symbol_before(&self, address: u64) -> Option<Symbol> {
        let mut symbol = NamedSymbol {
            info: SYMBOL_INFOW {
                SizeOfStruct: size_of::<SYMBOL_INFOW>() as u32,
                MaxNameLen: LONGEST_NAME as u32,
                ..SYMBOL_INFOW::default()
            },
            rest_of_name: [0; LONGEST_NAME],
        };
        let mut distance = 0;
        let whole: *mut SYMBOL_INFOW = (&raw mut symbol).cast();
        // SAFETY: the name has the room that the structure states, and a zero after that.
        let name = unsafe {
            check(SymFromAddrW(
                self.process(),
                address,
                &raw mut distance,
                whole,
            ))
            .ok()?;
            text_at((&raw const (*whole).Name).cast())
        };
        Some(Symbol {
            name,
            is_export: symbol.info.Flags & SYMFLAG_EXPORT != 0,
            distance,
        })
    }

    /// From its library's start, as the unwind table has it.
    fn start_of_function(&self, instruction: u64) -> Option<u64> {
        // SAFETY: the result is null, or an entry whose first field is this number.
        unsafe {
            let entry = SymFunctionTableAccess64(self.process(), instruction).cast::<u32>();
            entry.as_ref().map(|start| u64::from(*start))
        }
    }

    fn line_at(&self, instruction: u64) -> Option<(String, u32)> {
        let mut line = IMAGEHLP_LINEW64 {
            SizeOfStruct: size_of::<IMAGEHLP_LINEW64>() as u32,
            ..IMAGEHLP_LINEW64::default()
        };
        let mut distance = 0;
        // SAFETY: the pointers are to live locals, and on success the name ends in a zero.
        let file = unsafe {
            let found = SymGetLineFromAddrW64(
                self.process(),
                instruction,
                &raw mut distance,
                &raw mut line,
            );
            check(found).ok()?;
            text_at(line.FileName)
        };
        Some((file.replace('\\', "/"), line.LineNumber))
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        // SAFETY: the handle is still open.
        unsafe { SymCleanup(self.process()) };
    }
}
