//! What the rest of shardwatch asks of a framework, and what it is told.

mod controller;
mod event;
mod framework;
mod inquiry;
mod session;
mod suite;

pub use controller::{Controller, GateRunner, Judged};
pub use event::{
    Absence, Answer, Event, ListingEvent, MemberChange, RequestEnd, RunEvent, SuiteLimit,
    TestEvent, UserMessage,
};
pub use framework::{
    Detected, Framework, LaneDefaults, Preparation, Prepared, Reading, RequestSize, Runner, Scope,
    Wanted, Workers,
};
pub use inquiry::Inquiry;
pub(crate) use session::ProcessFolder;
pub use session::{
    Action, Position, Request, RunStatusAtExit, Session, SetUpAdvice, SetUpStep, Step,
    WorkerSetting,
};
pub use suite::{Collect, Isolation, Suite};
