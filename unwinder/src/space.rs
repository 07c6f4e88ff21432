//! A process's address space: which module lies where.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use crate::memory::{Memory, Pages};
use crate::module::Module;

/// glibc's `FILE` for standard output, and where in it the unwritten bytes start and end.
const STANDARD_OUTPUT: &str = "_IO_2_1_stdout_";
const WRITE_POINTERS: u64 = 32;
const MOST_UNFLUSHED: u64 = 1 << 20;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub file_offset: u64,
    /// The path of its file as the process knows it, or another name, or nothing.
    pub name: String,
    pub source: Source,
}

/// Where a mapping's module is read from.
pub enum Source {
    /// Files with the same `identity` are read once.
    File {
        path: PathBuf,
        identity: String,
    },
    /// The mapping holds a whole module, as the vDSO's does.
    Memory,
    None,
}

/// The modules that have been read, which processes share.
#[derive(Default)]
pub struct Modules(RefCell<HashMap<String, Option<Rc<Module>>>>);

pub struct AddressSpace<'a> {
    /// In the order of their addresses, each with its module once that has been asked for.
    mappings: Vec<(Mapping, OnceCell<Option<Rc<Module>>>)>,
    pub(crate) memory: Pages,
    modules: &'a Modules,
}

/// An address in a module.
pub(crate) struct Place<'a> {
    pub module: &'a Module,
    /// As the module's own tables have it.
    pub address: u64,
}

impl<'a> AddressSpace<'a> {
    /// `mappings` are in the order of their addresses.
    pub fn new(
        mappings: Vec<Mapping>,
        memory: impl Memory + 'static,
        modules: &'a Modules,
    ) -> Self {
        Self {
            mappings: mappings
                .into_iter()
                .map(|mapping| (mapping, OnceCell::new()))
                .collect(),
            memory: Pages::new(Box::new(memory)),
            modules,
        }
    }

    fn position_of(&self, address: u64) -> Option<usize> {
        let position = self
            .mappings
            .partition_point(|(mapping, _)| mapping.addresses.end <= address);
        let (mapping, _) = self.mappings.get(position)?;
        mapping.addresses.contains(&address).then_some(position)
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        Some(&self.mappings[self.position_of(address)?].0)
    }

    pub(crate) fn is_code(&self, address: u64) -> bool {
        self.mapping_at(address)
            .is_some_and(|mapping| mapping.is_executable)
    }

    /// `None` unless `address` is in the code of a module.
    pub(crate) fn place_of(&self, address: u64) -> Option<Place<'_>> {
        let (mapping, module) = &self.mappings[self.position_of(address)?];
        let module = module.get_or_init(|| self.load(mapping)).as_deref()?;
        let file_offset = address - mapping.addresses.start + mapping.file_offset;
        Some(Place {
            module,
            address: module.address_of(file_offset)?,
        })
    }

    fn load(&self, mapping: &Mapping) -> Option<Rc<Module>> {
        let Range { start, end } = mapping.addresses;
        match &mapping.source {
            Source::File { path, identity } if mapping.is_executable => {
                let open = || Module::open(path, &mapping.name).map(Rc::new);
                let mut modules = self.modules.0.borrow_mut();
                modules.entry(identity.clone()).or_insert_with(open).clone()
            }
            Source::Memory => {
                let bytes = self.memory.bytes(start, (end - start) as usize)?;
                Module::parse(Box::new(bytes)).map(Rc::new)
            }
            _ => None,
        }
    }

    /// What C's standard output has been given, and has not written yet.
    pub fn unflushed_output(&self) -> Option<Vec<u8>> {
        let mappings = self.mappings.iter().map(|(mapping, _)| mapping);
        let code: Vec<_> = mappings.filter(|mapping| mapping.is_executable).collect();
        let library = code
            .iter()
            .find(|mapping| mapping.name.contains("/libc.so") || mapping.name.contains("/libc-"));
        // A static program has the library in itself. A mapping's start may lie before its segment.
        let addresses = &library.or(code.first())?.addresses;
        let inside = addresses.start.midpoint(addresses.end);
        let place = self.place_of(inside)?;
        let stream = place
            .module
            .variable(STANDARD_OUTPUT)?
            .wrapping_add(inside.wrapping_sub(place.address));
        let pointers = self.memory.words(stream + WRITE_POINTERS, 2)?;
        let length = pointers[1].checked_sub(pointers[0])?;
        self.memory
            .bytes(pointers[0], length.min(MOST_UNFLUSHED) as usize)
    }
}
