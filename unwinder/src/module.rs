//! One executable or library: its segments, its sections and its symbols.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use memchr::memmem;
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::tables::{Section, Tables};

pub(crate) struct Module {
    /// Where its file can be opened, and where the process found it. The vDSO has no file.
    path: Option<PathBuf>,
    folder: PathBuf,
    bytes: Box<dyn AsRef<[u8]>>,
    segments: Vec<Segment>,
    pub tables: Tables,
    /// By address, and with one name for each.
    functions: OnceCell<Vec<Function>>,
    debug_information: OnceCell<Option<Loader>>,
}

struct Segment {
    in_file: Range<u64>,
    address: u64,
}

struct Function {
    addresses: Range<u64>,
    name: String,
}

impl Module {
    /// `name` is what the process calls the file at `path`.
    pub(crate) fn open(path: &Path, name: &str) -> Option<Self> {
        let mut module = Self::parse(Box::new(map(path)?))?;
        module.path = Some(path.to_owned());
        module.folder = Path::new(name).with_file_name("");
        Some(module)
    }

    pub(crate) fn parse(bytes: Box<dyn AsRef<[u8]>>) -> Option<Self> {
        let file = object::File::parse((*bytes).as_ref()).ok()?;
        let segments = file
            .segments()
            .map(|segment| {
                let (start, length) = segment.file_range();
                Segment {
                    in_file: start..start.saturating_add(length),
                    address: segment.address(),
                }
            })
            .collect();
        let tables = Tables::new(|name| {
            let section = file.section_by_name(name)?;
            let (start, length) = section.file_range()?;
            Some(Section {
                in_file: start as usize..start.checked_add(length)? as usize,
                address: section.address(),
            })
        });
        Some(Self {
            path: None,
            folder: PathBuf::new(),
            bytes,
            segments,
            tables,
            functions: OnceCell::new(),
            debug_information: OnceCell::new(),
        })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    fn file(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }

    /// The module's own address for a position in its file.
    pub(crate) fn address_of(&self, file_offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|segment| segment.in_file.contains(&file_offset))?;
        Some(
            segment
                .address
                .wrapping_add(file_offset - segment.in_file.start),
        )
    }

    /// The mangled name of the function that holds `address`.
    pub(crate) fn function_at(&self, address: u64) -> Option<&str> {
        let functions = self
            .functions
            .get_or_init(|| self.read_functions().unwrap_or_default());
        let after = functions.partition_point(|function| function.addresses.start <= address);
        let function = &functions[after.checked_sub(1)?];
        function
            .addresses
            .contains(&address)
            .then_some(&function.name)
    }

    fn read_functions(&self) -> Option<Vec<Function>> {
        let file = self.file()?;
        let mut functions = Vec::new();
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text
                && symbol.size() > 0
                && let Ok(name) = symbol.name()
            {
                functions.push(Function {
                    addresses: symbol.address()..symbol.address().saturating_add(symbol.size()),
                    name: name.split('@').next().unwrap_or(name).to_owned(),
                });
            }
        }
        // Of a function's aliases, the public one has the fewest marks at its start.
        functions.sort_by_key(|function| {
            let marks = function.name.len() - function.name.trim_start_matches(['_', '.']).len();
            (function.addresses.start, marks, function.name.len())
        });
        functions.dedup_by_key(|function| function.addresses.start);
        Some(functions)
    }

    /// The address of a variable that the module defines.
    pub(crate) fn variable(&self, name: &str) -> Option<u64> {
        let file = self.file()?;
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let symbol = symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
        Some(symbol.address())
    }

    pub(crate) fn debug_information(&self) -> Option<&Loader> {
        let load = || {
            let has_its_own = self.file()?.has_debug_symbols();
            let path = if has_its_own {
                self.path.clone()
            } else {
                self.linked_debug_file()
            };
            Loader::new(path?).ok()
        };
        self.debug_information.get_or_init(load).as_ref()
    }

    /// The file beside the module to which its debug information was moved, if it is of this build.
    fn linked_debug_file(&self) -> Option<PathBuf> {
        let file = self.file()?;
        let (name, _) = file.gnu_debuglink().ok()??;
        let path = self.folder.join(str::from_utf8(name).ok()?);
        let bytes = map(&path)?;
        let linked = object::File::parse(&*bytes).ok()?;
        (linked.build_id() == file.build_id()).then_some(path)
    }
}

/// What a program's file says about how it would take to being traced.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It is built with LeakSanitizer, or with AddressSanitizer, which includes that.
    pub checks_leaks: bool,
    pub calls_ptrace: bool,
}

pub fn traits_of(program: &Path) -> Option<Traits> {
    let bytes = map(program)?;
    let file = object::File::parse(&*bytes).ok()?;
    let links = |name| section_has(&file, ".dynstr", name);
    Some(Traits {
        checks_leaks: ["libasan.", "liblsan.", "libclang_rt.asan"]
            .into_iter()
            .any(links)
            || section_has(&file, ".rodata", "LeakSanitizer"),
        calls_ptrace: links("\0ptrace\0"),
    })
}

fn section_has(file: &object::File<'_>, section: &str, text: &str) -> bool {
    let data = file
        .section_by_name(section)
        .and_then(|section| section.data().ok());
    data.is_some_and(|data| memmem::find(data, text.as_bytes()).is_some())
}

/// Anything but a plain file is left alone, since opening a device can have effects.
fn map(path: &Path) -> Option<Mmap> {
    if !path.is_file() {
        return None;
    }
    // SAFETY: the bytes are only parsed. A running program's file cannot be written to, and a
    // library that is cut short meanwhile ends only the helper process that reads it.
    unsafe { Mmap::map(&File::open(path).ok()?) }.ok()
}
