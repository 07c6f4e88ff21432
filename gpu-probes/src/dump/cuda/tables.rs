//! The tables of a CUDA core dump, as NVIDIA's `cudacoredump.h` describes them.
//!
//! A dump is an ELF file with a section for each table. A table belongs to one row of its parent
//! table. Later drivers add fields to the end of a row, so a field may be missing.

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{LittleEndian, SectionIndex};

pub(super) type Sections<'a> = SectionTable<'a, FileHeader64<LittleEndian>>;

/// A section's type, above `SHT_LOUSER`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A cubin, with the addresses at which it was loaded.
    Code = 7,
    Processors = 11,
    Grids = 12,
    Blocks = 13,
    Threads = 15,
}

pub(super) struct Dump<'a> {
    bytes: &'a [u8],
    sections: Sections<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub bytes: &'a [u8],
    row_size: usize,
    parent_section: usize,
    /// For a table that belongs to a device, this is that device.
    pub parent_row: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub table: Table<'a>,
    bytes: &'a [u8],
}

pub(super) fn sections_of(bytes: &[u8]) -> object::Result<Sections<'_>> {
    FileHeader64::parse(bytes)?.sections(LittleEndian, bytes)
}

impl<'a> Dump<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let header = FileHeader64::<LittleEndian>::parse(bytes).ok();
        let kind = header.map(|file| (file.e_type(LittleEndian), file.e_machine(LittleEndian)));
        if kind != Some((elf::ET_CORE, elf::EM_CUDA)) {
            return Err("it is no CUDA core dump".into());
        }
        let sections = sections_of(bytes).map_err(|_| "it is cut short or damaged")?;
        Ok(Self { bytes, sections })
    }

    /// Those that are whole.
    pub(super) fn tables(&self, kind: Kind) -> impl Iterator<Item = Table<'a>> {
        let wanted = elf::SHT_LOUSER + kind as u32;
        let sections = self.sections.enumerate();
        sections
            .filter(move |(_, section)| section.sh_type(LittleEndian).0 == wanted)
            .filter_map(|(index, _)| self.table(index))
    }

    pub(super) fn rows(&self, kind: Kind) -> impl Iterator<Item = Row<'a>> {
        self.tables(kind).flat_map(Table::rows)
    }

    /// The row that `table` belongs to.
    pub(super) fn owner_of(&self, table: Table<'a>) -> Option<Row<'a>> {
        let parent = self.table(SectionIndex(table.parent_section))?;
        let mut rows = parent.bytes.chunks_exact(parent.row_size);
        Some(Row {
            table: parent,
            bytes: rows.nth(table.parent_row)?,
        })
    }

    fn table(&self, index: SectionIndex) -> Option<Table<'a>> {
        let section = self.sections.section(index).ok()?;
        Some(Table {
            bytes: section.data(LittleEndian, self.bytes).ok()?,
            row_size: section.sh_entsize(LittleEndian).max(1) as usize,
            parent_section: section.sh_link(LittleEndian) as usize,
            parent_row: section.sh_info(LittleEndian) as usize,
        })
    }
}

impl<'a> Table<'a> {
    pub(super) fn rows(self) -> impl Iterator<Item = Row<'a>> {
        let rows = self.bytes.chunks_exact(self.row_size);
        rows.map(move |bytes| Row { table: self, bytes })
    }
}

impl Row<'_> {
    pub(super) fn u32_at(&self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(
            *self.bytes.get(offset..)?.first_chunk()?,
        ))
    }

    pub(super) fn u64_at(&self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.bytes.get(offset..)?.first_chunk()?,
        ))
    }

    /// An x, a y and a z.
    pub(super) fn triple_at(&self, offset: usize) -> Option<[u32; 3]> {
        Some([
            self.u32_at(offset)?,
            self.u32_at(offset + 4)?,
            self.u32_at(offset + 8)?,
        ])
    }
}
