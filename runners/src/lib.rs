//! Test frameworks. Each finds its units, builds commands, and turns what a process emits into
//! events. None knows of scheduling, deadlines or verdicts.
//!
//! A [`Framework`] makes a [`Runner`] for one run, and that makes a [`Session`] for each process.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod arguments;
mod batch;
mod cargo;
mod catch2;
mod command;
mod controller;
mod ctest;
#[cfg(test)]
mod cuts;
mod dependencies;
pub mod device_errors;
mod doctest;
mod event;
mod executable;
mod faulthandler;
pub mod files;
mod findings;
mod framework;
mod globs;
mod gtest;
mod ids;
mod line;
mod listing;
mod opaque;
mod pytest;
mod ranks;
mod report;
pub mod sanitizers;
mod session;
pub mod spelling;
mod suite;
mod tracebacks;
mod traits;
mod words;
mod xml;

pub use controller::{Controller, Ending, Judged};
pub use dependencies::{Claim, Dependencies, Place, Pools, Resource};
pub use event::{
    Absence, Answer, Event, ListingEvent, MemberChange, RequestEnd, RunEvent, SuiteLimit,
    TestEvent, UserMessage,
};
pub use faulthandler::Dump;
pub use findings::{Findings, Group, Role, Sighting, is_python, short_name};
pub use framework::{
    Detected, Framework, LaneDefaults, Preparation, Prepared, Reading, RequestSize, Runner, Scope,
    Wanted, Workers,
};
pub use ids::{Subject, TestName, UnitId};
pub use line::Line;
pub use pytest::{ObservedCommand, usual_test_files};
pub use report::{Cause, Problem, Report, Status};
pub use session::{
    Action, Position, Request, RunStatusAtExit, Session, SetUpAdvice, SetUpStep, Step,
    WorkerSetting,
};
pub use suite::{Collect, Isolation, Suite};
pub use tracebacks::without_appendices;
pub use traits::{TestTraits, Traits};

/// Every framework. The first is the default, and the first to be looked for in a project.
pub const FRAMEWORKS: &[&dyn Framework] = &[
    &pytest::Pytest,
    &cargo::Cargo,
    &ctest::CTest,
    &gtest::GoogleTest,
    &catch2::Catch2,
    &doctest::Doctest,
    &command::Command,
];
