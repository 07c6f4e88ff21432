//! What all the records' stored forms share.

/// The version of the journal, `results.json` and `timings.json` that this release writes.
pub const FORMAT: u32 = 1;

/// Such a field is left out.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
