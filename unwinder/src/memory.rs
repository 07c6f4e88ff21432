//! Reads another process's memory a page at a time, and each page once.

use std::cell::RefCell;
use std::collections::HashMap;

const PAGE: u64 = 4096;

/// The memory of a process that is stopped.
pub trait Memory {
    /// Says whether all of `buffer` could be filled.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

pub(crate) struct Pages {
    memory: Box<dyn Memory>,
    /// By their first address. `None` cannot be read.
    known: RefCell<HashMap<u64, Option<Vec<u8>>>>,
}

impl Pages {
    pub(crate) fn new(memory: Box<dyn Memory>) -> Self {
        Self {
            memory,
            known: RefCell::default(),
        }
    }

    pub(crate) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut known = self.known.borrow_mut();
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let next = address.checked_add(bytes.len() as u64)?;
            let start = next - next % PAGE;
            let page = known.entry(start).or_insert_with(|| {
                let mut page = vec![0; PAGE as usize];
                self.memory.read(start, &mut page).then_some(page)
            });
            let rest = &page.as_ref()?[(next - start) as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
        }
        Some(bytes)
    }

    pub(crate) fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count * 8)?;
        let (words, _) = bytes.as_chunks();
        Some(words.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        Some(self.words(address, 1)?[0])
    }
}
