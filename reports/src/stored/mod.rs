//! What is written down: the records and the values in them. Their form is a stored format.

pub mod identity;
pub(crate) mod outcome;
pub mod record;
pub(crate) mod table;
pub(crate) mod tally;
pub(crate) mod test_times;
pub(crate) mod versioned;
