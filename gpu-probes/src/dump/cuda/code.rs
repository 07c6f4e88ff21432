//! Finds the function and the source line of an address, in the cubins that a dump holds.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use gimli::{DebugLine, DebugLineOffset};
use object::LittleEndian;
use object::read::elf::SectionHeader;

use super::tables::sections_of;
use crate::dump::kernels::Place;

/// A cubin has a section for each function, named by this and the function.
const FUNCTION_PREFIX: &[u8] = b".text.";

type Source = (String, u64);

#[derive(Default)]
pub(super) struct Code<'a> {
    /// By their first address.
    functions: BTreeMap<u64, Function<'a>>,
    cubins: Vec<Cubin<'a>>,
}

struct Function<'a> {
    name: &'a [u8],
    size: u64,
    cubin: usize,
}

struct Cubin<'a> {
    line_programs: &'a [u8],
    /// By the first address that has it.
    sources: OnceCell<BTreeMap<u64, Option<Source>>>,
}

impl<'a> Code<'a> {
    /// A damaged cubin adds nothing.
    pub(super) fn add(&mut self, cubin: &'a [u8]) {
        let Ok(sections) = sections_of(cubin) else {
            return;
        };
        let mut line_programs: &[u8] = &[];
        for section in sections.iter() {
            let name = sections.section_name(LittleEndian, section);
            let name = name.unwrap_or_default();
            let address = section.sh_addr(LittleEndian);
            if name == b".debug_line" {
                line_programs = section.data(LittleEndian, cubin).unwrap_or_default();
            }
            // A function that has not been loaded has no address.
            if let Some(name) = name.strip_prefix(FUNCTION_PREFIX).filter(|_| address != 0) {
                let function = Function {
                    name,
                    size: section.sh_size(LittleEndian),
                    cubin: self.cubins.len(),
                };
                self.functions.insert(address, function);
            }
        }
        self.cubins.push(Cubin {
            line_programs,
            sources: OnceCell::new(),
        });
    }

    pub(super) fn place_of(&self, address: u64) -> Place {
        let latest = self.functions.range(..=address).next_back();
        let Some((start, function)) = latest.filter(|(start, own)| address - *start < own.size)
        else {
            return Place::default();
        };
        let cubin = &self.cubins[function.cubin];
        let sources = cubin.sources.get_or_init(|| sources(cubin.line_programs));
        let latest = sources.range(*start..=address).next_back();
        Place {
            function: String::from_utf8_lossy(function.name).into_owned(),
            source: latest.and_then(|(_, source)| source.clone()),
        }
    }
}

/// With `-lineinfo` a cubin has no units that would point to its line programs, so they are read one
/// after another.
fn sources(line_programs: &[u8]) -> BTreeMap<u64, Option<Source>> {
    let section = DebugLine::new(line_programs, gimli::LittleEndian);
    let mut sources = BTreeMap::new();
    let mut offset = 0;
    while let Ok(program) = section.program(DebugLineOffset(offset), 8, None, None) {
        let header = program.header();
        offset += usize::from(header.format().initial_length_size()) + header.unit_length();
        let mut rows = program.rows();
        while let Ok(Some((header, row))) = rows.next_row() {
            let file = row.file(header).and_then(|file| match file.path_name() {
                gimli::AttributeValue::String(name) => Some(name.to_string_lossy().into_owned()),
                _ => None,
            });
            if !row.end_sequence() {
                sources.insert(row.address(), file.zip(row.line().map(u64::from)));
            }
        }
    }
    sources
}
