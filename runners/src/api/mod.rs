//! What the rest of shardwatch asks of a framework, and what it is told.

mod controller;
mod custom_keys;
mod event;
mod framework;
mod inquiry;
mod line;
mod session;
mod suite;

pub use controller::{Controller, GateRunner, Judged};
pub use custom_keys::CustomKeys;
pub(crate) use custom_keys::{Pattern, Preset};
pub use event::{Answer, Event, ListingEvent, RequestEnd, RunEvent, TestEvent, UserMessage};
pub use framework::{
    Detected, Following, Framework, LaneDefaults, OnlyUnit, Preparation, Prepared, Reading,
    RequestSize, Runner, Scope, Wanted, Workers,
};
pub use inquiry::Inquiry;
pub use line::{
    AbruptEnd, Closed, Closing, Directive, HarnessEnding, HarnessId, JobEnd, JobId, JobStart,
    Joining, LineEvent, ListedTest, ListedUnit, Listing, MemberEvent, MemberId, RoundEnd, Ruling,
    TestKey, Treatment, Welcome,
};
pub(crate) use session::ProcessFolder;
pub use session::{Action, Position, Request, RunStatusAtExit, Session, Step, WorkerSetting};
pub use suite::{Collect, Isolation, Suite};
