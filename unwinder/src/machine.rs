//! What differs between x86-64 and aarch64.

use serde::{Deserialize, Serialize};

use crate::memory::Pages;

const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// Registers have the numbers that DWARF gives them.
const COUNT: usize = 32;
pub(crate) const STACK_POINTER: usize = if IS_ARM { 31 } else { 7 };
pub(crate) const FRAME_POINTER: usize = if IS_ARM { 29 } else { 6 };
/// A real register only on aarch64.
pub(crate) const RETURN_ADDRESS: usize = if IS_ARM { 30 } else { 16 };

/// The code to which a signal's handler returns, which calls `rt_sigreturn`.
const TRAMPOLINE: &[u8] = if IS_ARM {
    &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4]
} else {
    &[0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05]
};

/// A thread's general registers, as far as they are known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registers {
    pub(crate) program_counter: u64,
    values: [Option<u64>; COUNT],
}

/// What a signal has interrupted.
pub(crate) struct Interruption {
    pub registers: Registers,
    pub fault_address: Option<u64>,
}

impl Registers {
    /// All that the kernel tells of a thread that cannot be stopped.
    pub fn from_pointers(stack_pointer: u64, program_counter: u64) -> Self {
        let mut registers = Self {
            program_counter,
            ..Self::default()
        };
        registers.set(STACK_POINTER, Some(stack_pointer));
        registers
    }

    /// From the words of Linux's `user_regs_struct`.
    pub fn from_thread(words: &[u64]) -> Self {
        if IS_ARM {
            Self::from_words(words, 0..COUNT, 32)
        } else {
            Self::from_words(
                words,
                [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0],
                16,
            )
        }
    }

    /// `positions` says, for each register in turn, which of the `words` holds it.
    fn from_words(
        words: &[u64],
        positions: impl IntoIterator<Item = usize>,
        counter_position: usize,
    ) -> Self {
        let mut registers = Self {
            program_counter: words[counter_position],
            ..Self::default()
        };
        for (number, position) in positions.into_iter().enumerate() {
            registers.set(number, Some(words[position]));
        }
        registers
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(STACK_POINTER).unwrap_or(0)
    }

    pub(crate) fn get(&self, number: usize) -> Option<u64> {
        *self.values.get(number)?
    }

    pub(crate) fn set(&mut self, number: usize, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(number) {
            *slot = value;
        }
    }

    /// The same registers, in a caller.
    pub(crate) fn returned(&self, address: u64, stack_pointer: u64) -> Self {
        let mut caller = self.clone();
        caller.program_counter = without_signature(address);
        caller.set(STACK_POINTER, Some(stack_pointer));
        caller
    }

    /// The caller of a function that has not touched the stack yet.
    pub(crate) fn caller_of_leaf(&self, memory: &Pages) -> Option<Self> {
        let stack_pointer = self.stack_pointer();
        Some(if IS_ARM {
            self.returned(self.get(RETURN_ADDRESS)?, stack_pointer)
        } else {
            self.returned(memory.word(stack_pointer)?, stack_pointer + 8)
        })
    }

    /// What the kernel saved, if these are the registers of a signal's trampoline.
    pub(crate) fn interruption(&self, memory: &Pages) -> Option<Interruption> {
        const PAGE_FAULT: u64 = 14;
        if memory.bytes(self.program_counter, TRAMPOLINE.len())? != TRAMPOLINE {
            return None;
        }
        // Both layouts are the kernel's `sigcontext`.
        let start = self
            .stack_pointer()
            .checked_add(if IS_ARM { 304 } else { 40 })?;
        let words = memory.words(start, 34)?;
        Some(if IS_ARM {
            Interruption {
                registers: Self::from_thread(&words[1..]),
                fault_address: Some(words[0]),
            }
        } else {
            let positions = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
            Interruption {
                registers: Self::from_words(&words, positions, 16),
                fault_address: (words[20] == PAGE_FAULT).then_some(words[22]),
            }
        })
    }
}

/// aarch64 may sign a return address in its upper bits.
pub(crate) fn without_signature(address: u64) -> u64 {
    if IS_ARM {
        address & ((1 << 48) - 1)
    } else {
        address
    }
}

/// Whether the instruction before `address` can be a call.
pub(crate) fn follows_a_call(address: u64, memory: &Pages) -> bool {
    let Some(before) = memory.word(address.wrapping_sub(8)) else {
        return false;
    };
    if IS_ARM {
        let instruction = (before >> 32) as u32;
        let is_direct = instruction >> 26 == 0b10_0101;
        let is_through_register = instruction & 0xfeff_f000 == 0xd63f_0000;
        return is_direct || is_through_register;
    }
    let bytes = before.to_le_bytes();
    let is_direct = bytes[3] == 0xe8;
    let is_indirect =
        |length: usize| bytes[8 - length] == 0xff && (bytes[9 - length] >> 3) & 7 == 2;
    is_direct || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}
