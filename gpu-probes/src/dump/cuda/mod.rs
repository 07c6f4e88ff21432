//! Reads a CUDA core dump: the fault in it, and where each kernel's warps stand.

mod code;
mod tables;

use std::collections::{BTreeMap, HashMap};

use self::code::Code;
use self::tables::{Dump, Kind, Row, Table};
use super::kernels::{KernelFault, Kernels, Place, RunningKernel};

// The offset of each field in its row.
const GRID_ID: usize = 0;
const GRID_ENTRY: usize = 24;
const GRID_SIZE: usize = 72;
const PROCESSOR_EXCEPTION: usize = 8;
const PROCESSOR_HAS_ERROR_ADDRESS: usize = 12;
const PROCESSOR_ERROR_ADDRESS: usize = 16;
const BLOCK_GRID_ID: usize = 0;
const BLOCK_INDEX: usize = 8;
const WARP_ERROR_ADDRESS: usize = 0;
const WARP_ACTIVE_LANES: usize = 16;
const WARP_HAS_ERROR_ADDRESS: usize = 24;
const THREAD_ADDRESS: usize = 0;
const THREAD_LANE: usize = 16;
const THREAD_INDEX: usize = 20;
const THREAD_EXCEPTION: usize = 32;

/// A grid's device, and its id there.
type GridKey = (usize, u64);

struct Reader<'a> {
    dump: Dump<'a>,
    code: Code<'a>,
    grids: HashMap<GridKey, Row<'a>>,
}

pub(super) fn read(bytes: &[u8]) -> Result<Kernels, String> {
    let dump = Dump::parse(bytes)?;
    let mut code = Code::default();
    for cubin in dump.tables(Kind::Code) {
        code.add(cubin.bytes);
    }
    let keyed = |grid: Row<'_>| Some((grid.table.parent_row, grid.u64_at(GRID_ID)?));
    let grids = dump.rows(Kind::Grids);
    let grids = grids
        .filter_map(|grid| Some((keyed(grid)?, grid)))
        .collect();
    let reader = Reader { dump, code, grids };
    let fault = reader.fault_of_a_thread();
    let fault = fault.or_else(|| reader.fault_of_a_processor());
    Ok(Kernels::new(fault, reader.running_kernels()))
}

impl<'a> Reader<'a> {
    fn fault_of_a_thread(&self) -> Option<KernelFault> {
        self.dump.rows(Kind::Threads).find_map(|thread| {
            let exception = exception_name(thread.u32_at(THREAD_EXCEPTION)?)?;
            let warp = self.dump.owner_of(thread.table)?;
            let block = self.dump.owner_of(warp.table)?;
            // A warp runs on for some instructions before it is stopped.
            let address = match warp.u32_at(WARP_HAS_ERROR_ADDRESS)? {
                0 => thread.u64_at(THREAD_ADDRESS)?,
                _ => warp.u64_at(WARP_ERROR_ADDRESS)?,
            };
            Some(KernelFault {
                exception,
                place: self.code.place_of(address),
                kernel: self.grid_of(block).and_then(|grid| self.kernel_of(grid)),
                block: block.triple_at(BLOCK_INDEX),
                thread: thread.triple_at(THREAD_INDEX),
            })
        })
    }

    /// For a warp that had ended by the time its fault was noticed.
    fn fault_of_a_processor(&self) -> Option<KernelFault> {
        self.dump.rows(Kind::Processors).find_map(|processor| {
            let exception = exception_name(processor.u32_at(PROCESSOR_EXCEPTION)?)?;
            let place = match processor.u32_at(PROCESSOR_HAS_ERROR_ADDRESS)? {
                0 => Place::default(),
                _ => self
                    .code
                    .place_of(processor.u64_at(PROCESSOR_ERROR_ADDRESS)?),
            };
            Some(KernelFault {
                exception,
                place,
                ..KernelFault::default()
            })
        })
    }

    fn running_kernels(&self) -> Vec<RunningKernel> {
        let mut blocks: HashMap<GridKey, u64> = HashMap::new();
        let grids_of_blocks = self.dump.rows(Kind::Blocks);
        for grid in grids_of_blocks.filter_map(|block| self.grid_of(block)) {
            *blocks.entry(grid).or_default() += 1;
        }
        let mut warps: BTreeMap<GridKey, BTreeMap<Place, usize>> = BTreeMap::new();
        let tables = self.dump.tables(Kind::Threads);
        for (grid, address) in tables.filter_map(|threads| self.warp_of(threads)) {
            let places = warps.entry(grid).or_default();
            *places.entry(self.code.place_of(address)).or_default() += 1;
        }
        let describe = |(grid, places): (GridKey, BTreeMap<Place, usize>)| RunningKernel {
            name: self.kernel_of(grid).unwrap_or_default(),
            blocks: blocks.get(&grid).copied().zip(self.size_of(grid)),
            warps: places.into_iter().collect(),
        };
        warps.into_iter().map(describe).collect()
    }

    /// The grid of the warp that has these `threads`, and the address of those that are active.
    fn warp_of(&self, threads: Table<'a>) -> Option<(GridKey, u64)> {
        let warp = self.dump.owner_of(threads)?;
        let active_lanes = warp.u32_at(WARP_ACTIVE_LANES)?;
        let is_active = |thread: &Row<'_>| {
            let lane = thread.u32_at(THREAD_LANE);
            let shifted = lane.and_then(|lane| active_lanes.checked_shr(lane));
            shifted.is_some_and(|lanes| lanes & 1 == 1)
        };
        let thread = threads.rows().find(is_active).or(threads.rows().next())?;
        let grid = self.grid_of(self.dump.owner_of(warp.table)?)?;
        Some((grid, thread.u64_at(THREAD_ADDRESS)?))
    }

    fn grid_of(&self, block: Row<'a>) -> Option<GridKey> {
        let processor = self.dump.owner_of(block.table)?;
        Some((processor.table.parent_row, block.u64_at(BLOCK_GRID_ID)?))
    }

    fn kernel_of(&self, grid: GridKey) -> Option<String> {
        let entry = self.grids.get(&grid)?.u64_at(GRID_ENTRY)?;
        Some(self.code.place_of(entry).function).filter(|name| !name.is_empty())
    }

    fn size_of(&self, grid: GridKey) -> Option<u64> {
        let size = self.grids.get(&grid)?.triple_at(GRID_SIZE)?;
        let mut sides = size.into_iter().map(u64::from);
        sides.try_fold(1, u64::checked_mul)
    }
}

/// For a value of `CUDBGException_t`. `None` if there is no exception.
fn exception_name(number: u32) -> Option<String> {
    let name = match number {
        0 => return None,
        1 | 10 | 14 => "illegal address",
        2 | 3 | 9 => "stack overflow",
        4 => "illegal instruction",
        5 => "address out of range",
        6 | 11 => "misaligned address",
        7 => "wrong address space",
        8 => "invalid program counter",
        12 => "failed assertion",
        17 => "address out of range in a cluster",
        18 => "access to a block that is not in its cluster",
        19 => "overwritten stack canary",
        20 => "illegal access to tensor memory",
        21 => "leak of tensor memory",
        _ => return Some(format!("exception {number}")),
    };
    Some(name.into())
}
