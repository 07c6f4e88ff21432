//! One warm worker, which may be several ranks.

pub(crate) mod answers;
pub(crate) mod ranks;
pub(crate) mod session;
mod spare;
#[cfg(test)]
mod tests;
