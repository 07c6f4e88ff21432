//! Walks a stack from its innermost call outwards, and guesses where there is no table.

use crate::machine::{self, FRAME_POINTER, Registers};
use crate::space::AddressSpace;
use crate::tables::Step;

/// Enough for 8 MiB of the smallest frames.
const MOST_STEPS: usize = 600_000;
/// Of a longer stack, these many calls are kept from each end.
const INNERMOST: usize = 96;
const OUTERMOST: usize = 32;
const MOST_GUESSES: usize = 8;
const MOST_SCANNED_BYTES: u64 = 256 << 10;
/// A guess stands if the tables lead from it to the stack's end, or for this many steps.
const PROOF_STEPS: usize = 100;

/// A thread's calls, innermost first and still without names.
#[derive(Default)]
pub struct Trace {
    pub(crate) calls: Vec<Call>,
    /// The address that was at fault, if the innermost signal handler is running for that.
    pub fault_address: Option<u64>,
    /// Where the stack ended when that handler was called.
    pub interrupted_stack: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Call {
    pub address: u64,
    /// The address is that of an instruction under way, and not one to return to.
    pub is_exact: bool,
    pub is_guess: bool,
    pub is_signal: bool,
    pub omitted: usize,
}

impl Call {
    /// An address to return to may already belong to the next line, or the next function.
    pub(crate) fn instruction(&self) -> u64 {
        instruction(self.address, self.is_exact)
    }
}

fn instruction(address: u64, is_exact: bool) -> u64 {
    address.wrapping_sub(u64::from(!is_exact))
}

impl AddressSpace<'_> {
    pub fn walk(&self, innermost: &Registers) -> Trace {
        let mut trace = Trace::default();
        let mut registers = innermost.clone();
        let mut guesses = 0;
        let mut call = Call {
            is_exact: true,
            ..Call::default()
        };
        while trace.calls.len() < MOST_STEPS {
            call.address = registers.program_counter;
            let mut next = Call::default();
            let caller = if let Some(interruption) = registers.interruption(&self.memory) {
                call.is_signal = true;
                call.is_exact = true;
                next.is_exact = true;
                if trace.interrupted_stack.is_none() {
                    trace.fault_address = interruption.fault_address;
                    trace.interrupted_stack = Some(interruption.registers.stack_pointer());
                }
                Some(interruption.registers)
            } else {
                match self.step(&registers, call.is_exact) {
                    Some(Step::Caller(caller)) => Some(*caller),
                    None if guesses < MOST_GUESSES => {
                        guesses += 1;
                        next.is_guess = true;
                        self.guess(&registers, call.is_exact)
                    }
                    Some(Step::End) | None => None,
                }
            };
            trace.calls.push(call);
            let Some(caller) = caller else { break };
            registers = caller;
            call = next;
        }
        if trace.calls.len() > INNERMOST + OUTERMOST {
            let omitted = trace
                .calls
                .drain(INNERMOST..trace.calls.len() - OUTERMOST)
                .len();
            trace.calls[INNERMOST].omitted = omitted;
        }
        trace
    }

    /// One step by the tables, unless that leads nowhere, as on a stack that was overwritten.
    fn step(&self, registers: &Registers, is_exact: bool) -> Option<Step> {
        let place = self.place_of(instruction(registers.program_counter, is_exact))?;
        let module = place.module;
        let step = module
            .tables
            .step(module.bytes(), place.address, registers, &self.memory)?;
        if let Step::Caller(caller) = &step {
            let is_stuck = caller.stack_pointer() == registers.stack_pointer()
                && caller.program_counter == registers.program_counter;
            if is_stuck || !self.is_code(caller.program_counter) {
                return None;
            }
        }
        Some(step)
    }

    /// The nearest caller that can be told without a table: by the frame pointer, or else by a
    /// search of the stack.
    fn guess(&self, registers: &Registers, is_exact: bool) -> Option<Registers> {
        let stack_pointer = registers.stack_pointer();
        let as_a_leaf = registers.caller_of_leaf(&self.memory).filter(|_| is_exact);
        let frame_pointer = registers
            .get(FRAME_POINTER)
            .filter(|pointer| *pointer >= stack_pointer);
        let end = self
            .mapping_at(stack_pointer)?
            .addresses
            .end
            .min(stack_pointer + MOST_SCANNED_BYTES);
        let slots = frame_pointer
            .map(|pointer| pointer.saturating_add(8))
            .filter(|slot| *slot < end)
            .into_iter()
            .chain((stack_pointer..end).step_by(8));
        let on_the_stack = slots.flat_map(|slot| self.callers_by(slot, registers));
        as_a_leaf
            .into_iter()
            .chain(on_the_stack)
            .find(|caller| self.is_believable(caller))
    }

    /// What the caller's registers may be, if the word at `slot` is an address to return to.
    fn callers_by(&self, slot: u64, registers: &Registers) -> Vec<Registers> {
        let address = self.memory.word(slot).map(machine::without_signature);
        let Some(address) = address.filter(|address| self.is_code(*address)) else {
            return Vec::new();
        };
        let plain = registers.returned(address, slot + 8);
        // The word before it may be the caller's frame pointer, at which aarch64's frames often end.
        let saved = self.memory.word(slot.wrapping_sub(8));
        let mut with_frame_pointer = plain.clone();
        with_frame_pointer.set(FRAME_POINTER, saved);
        let mut callers = vec![with_frame_pointer.clone(), plain];
        if cfg!(target_arch = "aarch64") {
            callers.extend(saved.map(|pointer| with_frame_pointer.returned(address, pointer)));
        }
        callers
    }

    fn is_believable(&self, caller: &Registers) -> bool {
        let address = caller.program_counter;
        if !self.is_code(address) || !machine::follows_a_call(address, &self.memory) {
            return false;
        }
        let mut registers = caller.clone();
        for _ in 0..PROOF_STEPS {
            match self.step(&registers, false) {
                Some(Step::Caller(next)) if next.interruption(&self.memory).is_none() => {
                    registers = *next
                }
                Some(_) => return true,
                None => return false,
            }
        }
        true
    }
}
