//! Finds a function's caller by the unwind tables of its module.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, Encoding, EndianSlice,
    EvaluationResult, Expression, Format, LittleEndian, Location, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow, Value, Vendor,
};

use crate::machine::{RETURN_ADDRESS, Registers, STACK_POINTER};
use crate::memory::Pages;

const MOST_OPERATIONS: u32 = 1000;
const ENCODING: Encoding = Encoding {
    address_size: 8,
    format: Format::Dwarf32,
    version: 4,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub(crate) struct Section {
    pub in_file: Range<usize>,
    pub address: u64,
}

pub(crate) struct Tables {
    eh_frame: Option<Section>,
    index: Option<Section>,
    debug_frame: Option<Section>,
    /// By address. Recursion asks for the same few again and again.
    rows: RefCell<HashMap<u64, Option<Rc<Row>>>>,
}

/// The rules that hold at one address.
struct Row {
    rules: UnwindTableRow<usize>,
    /// Where in the file the section lies that the rules' expressions point into.
    section_start: usize,
}

pub(crate) enum Step {
    Caller(Box<Registers>),
    /// The tables say that this is the thread's first function.
    End,
}

impl Tables {
    pub(crate) fn new(section: impl Fn(&str) -> Option<Section>) -> Self {
        Self {
            eh_frame: section(".eh_frame"),
            index: section(".eh_frame_hdr"),
            debug_frame: section(".debug_frame"),
            rows: RefCell::default(),
        }
    }

    /// `file` is the module's, and `address` one of its own. `None` if the tables do not help.
    pub(crate) fn step(
        &self,
        file: &[u8],
        address: u64,
        registers: &Registers,
        memory: &Pages,
    ) -> Option<Step> {
        let find = || {
            let row = self.row_of_eh_frame(file, address);
            row.or_else(|| self.row_of_debug_frame(file, address))
                .map(Rc::new)
        };
        let row = self
            .rows
            .borrow_mut()
            .entry(address)
            .or_insert_with(find)
            .clone()?;
        let evaluate = |expression: &UnwindExpression<usize>, start| {
            let code = file
                .get(row.section_start + expression.offset..)?
                .get(..expression.length)?;
            evaluate(code, start, registers, memory)
        };
        let frame_address = match row.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => registers
                .get(register.0.into())?
                .wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = registers.clone();
        caller.set(STACK_POINTER, Some(frame_address));
        for (register, rule) in row.rules.registers() {
            let number = usize::from(register.0);
            let value = match rule {
                RegisterRule::Undefined if number == RETURN_ADDRESS => return Some(Step::End),
                RegisterRule::SameValue => registers.get(number),
                RegisterRule::Offset(offset) => {
                    memory.word(frame_address.wrapping_add_signed(*offset))
                }
                RegisterRule::ValOffset(offset) => Some(frame_address.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => registers.get(other.0.into()),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame_address)).and_then(|place| memory.word(place))
                }
                RegisterRule::ValExpression(expression) => {
                    evaluate(expression, Some(frame_address))
                }
                _ => None,
            };
            caller.set(number, value);
        }
        let caller = caller.returned(caller.get(RETURN_ADDRESS)?, caller.stack_pointer());
        Some(Step::Caller(Box::new(caller)))
    }

    fn row_of_eh_frame(&self, file: &[u8], address: u64) -> Option<Row> {
        let section = self.eh_frame.as_ref()?;
        let mut table = EhFrame::new(file.get(section.in_file.clone())?, LittleEndian);
        table.set_vendor(Vendor::AArch64);
        let index_address = self.index.as_ref().map_or(0, |index| index.address);
        let bases = BaseAddresses::default()
            .set_eh_frame(section.address)
            .set_eh_frame_hdr(index_address);
        let index = self.index.as_ref().and_then(|index| {
            let header = EhFrameHdr::new(file.get(index.in_file.clone())?, LittleEndian);
            header.parse(&bases, ENCODING.address_size).ok()
        });
        let mut context = UnwindContext::new();
        // A static program may have no index.
        let rules = match index.as_ref().and_then(|index| index.table()) {
            Some(index) => index.unwind_info_for_address(
                &table,
                &bases,
                &mut context,
                address,
                EhFrame::cie_from_offset,
            ),
            None => table.unwind_info_for_address(
                &bases,
                &mut context,
                address,
                EhFrame::cie_from_offset,
            ),
        };
        Some(Row {
            rules: rules.ok()?.clone(),
            section_start: section.in_file.start,
        })
    }

    fn row_of_debug_frame(&self, file: &[u8], address: u64) -> Option<Row> {
        let section = self.debug_frame.as_ref()?;
        let mut table = DebugFrame::new(file.get(section.in_file.clone())?, LittleEndian);
        table.set_vendor(Vendor::AArch64);
        let mut context = UnwindContext::new();
        let bases = BaseAddresses::default();
        let rules = table.unwind_info_for_address(
            &bases,
            &mut context,
            address,
            DebugFrame::cie_from_offset,
        );
        Some(Row {
            rules: rules.ok()?.clone(),
            section_start: section.in_file.start,
        })
    }
}

/// The value of a DWARF expression, whose stack holds `start` at first.
fn evaluate(code: &[u8], start: Option<u64>, registers: &Registers, memory: &Pages) -> Option<u64> {
    let mut evaluation = Expression(Bytes::new(code, LittleEndian)).evaluation(ENCODING);
    evaluation.set_max_iterations(MOST_OPERATIONS);
    if let Some(start) = start {
        evaluation.set_initial_value(start);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = match usize::from(register.0) {
                    RETURN_ADDRESS if cfg!(target_arch = "x86_64") => registers.program_counter,
                    number => registers.get(number)?,
                };
                evaluation.resume_with_register(Value::Generic(value))
            }
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
