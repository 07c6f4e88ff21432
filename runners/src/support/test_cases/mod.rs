//! What following Catch2 and doctest takes, whichever of their reporters is read.

mod findings;
mod roll;

pub(crate) use self::findings::{Failure, Findings};
pub(crate) use self::roll::{Identity, Roll};
