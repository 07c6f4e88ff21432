//! Test frameworks. Each finds its units, builds commands, and turns what a process emits into
//! events. None knows of scheduling, deadlines or verdicts.
//!
//! A [`Framework`] makes a [`Runner`] for one run, and that makes a [`Session`] for each process.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod api;
mod command_line;
mod frameworks;
mod model;
mod output;
mod paths;
mod support;

pub use api::*;
pub use command_line::line::{Line, LineKind};
pub use frameworks::followed::followed;
pub use frameworks::pytest::usual_test_files;
pub use model::*;
pub use output::faulthandler::Dump;
pub use output::findings::{Findings, Group, Role, ThreadSummary, is_python, short_name};
pub use output::tracebacks::without_appendices;

/// Every framework. The first is the default, and the first to be looked for in a project.
pub const FRAMEWORKS: &[&dyn Framework] = &[
    &frameworks::pytest::Pytest,
    &frameworks::cargo::Cargo,
    &frameworks::ctest::CTest,
    &frameworks::custom::Custom,
    &frameworks::gtest::GoogleTest,
    &frameworks::catch2::Catch2,
    &frameworks::doctest::Doctest,
    &frameworks::command::Command,
];

pub use output::device_errors;
pub use output::sanitizers;
pub use paths::files;
pub use paths::spelling;
