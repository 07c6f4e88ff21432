//! What is known of a followed line.
//!
//! | part | answers |
//! | --- | --- |
//! | `line` | which harnesses and members there are |
//! | `wanted` | which of the tests that turn up are this run's |
//! | `harness` | what each of its tests is still due, and whether it needs another round |
//! | `member` | what one process or job is doing |
//! | `running_test` | how long its test may take |
//! | `book` | what is red, and what the journal is told |

pub(super) mod book;
pub(super) mod harness;
pub(super) mod line;
pub(super) mod member;
pub(super) mod running_test;
pub(super) mod wanted;
