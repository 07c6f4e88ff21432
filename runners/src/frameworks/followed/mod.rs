//! Starts a line as it was typed, and hears of the tests of each harness that it starts.
//!
//! pytest, unittest and lit are heard through an observer in each Python. ctest and nextest are
//! watched from outside, by code in their own folders.

mod python;
mod session;
mod stand_ins;
mod start;

use anyhow::Result;
use camino::Utf8PathBuf;
use futures_util::future::LocalBoxFuture;

use self::session::LineSession;
use self::start::Start;
use super::cargo::Cargo;
use super::cargo::follow::Listed;
use super::pytest::setup::options;
use super::{cargo, ctest};
use crate::api::{
    Framework, Inquiry, Listing, Preparation, Prepared, Reading, RequestSize, Runner, Session,
    Suite, WorkerSetting,
};
use crate::command_line::arguments::Options;
use crate::command_line::line::{Line, LineKind};
use crate::support::watching::{KeptFiles, Sightings};

#[derive(PartialEq)]
enum Followed {
    AsTyped,
    CTest,
    Nextest,
}

/// What takes the place of a line's own framework when a line of this `kind` is followed.
pub fn followed(kind: LineKind) -> &'static dyn Framework {
    match kind {
        LineKind::Script | LineKind::Harness { .. } => &Followed::AsTyped,
        LineKind::CTest => &Followed::CTest,
        LineKind::Nextest => &Followed::Nextest,
    }
}

impl Framework for Followed {
    fn name(&self) -> &'static str {
        match self {
            Self::AsTyped => "pytest",
            Self::CTest => "ctest",
            Self::Nextest => "cargo",
        }
    }

    fn is_followed(&self) -> bool {
        true
    }

    fn read_line(&self, _inquiry: &Inquiry<'_>, _line: Line) -> Result<Option<Reading>> {
        Ok(None)
    }

    fn has_warm_workers(&self) -> bool {
        *self == Self::AsTyped
    }

    fn has_files(&self) -> bool {
        *self != Self::CTest
    }

    fn has_divisible_units(&self) -> bool {
        *self != Self::CTest
    }

    /// What a script makes of its words is not known. Shards also compare what they have collected.
    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        match self {
            Self::CTest => Vec::new(),
            Self::Nextest => Cargo.selecting_arguments(suite, arguments),
            Self::AsTyped if suite.line.is_some() && !options::names_pytest(&suite.command) => {
                Options::UNKNOWN.selection(&suite.command)
            }
            Self::AsTyped => options::selecting_arguments(&suite.spec(&suite.command), arguments),
        }
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        match self {
            Self::AsTyped => Box::pin(as_typed(preparation)),
            Self::CTest => Box::pin(with_ctest(preparation)),
            Self::Nextest => Box::pin(with_nextest(preparation)),
        }
    }
}

async fn as_typed(preparation: Preparation<'_>) -> Result<Prepared> {
    Start::as_typed(preparation).await.map(ready)
}

async fn with_ctest(preparation: Preparation<'_>) -> Result<Prepared> {
    let mut kept = KeptFiles::new(preparation.scope, preparation.host.scratch()?);
    let steering = ctest::follow::prepare(preparation, &mut kept).await;
    if preparation.stop.get().is_some() {
        return Ok(Prepared::Stopped);
    }
    Ok(ready(Start::steered(steering?, kept)))
}

async fn with_nextest(preparation: Preparation<'_>) -> Result<Prepared> {
    let mut kept = KeptFiles::new(preparation.scope, preparation.host.scratch()?);
    match cargo::follow::prepare(preparation, &mut kept).await? {
        Listed::Steering(steering) => Ok(ready(Start::steered(steering, kept))),
        Listed::Unlistable => as_typed(preparation).await,
        Listed::Failed(failure) => Ok(failure),
    }
}

fn ready(start: Start) -> Prepared {
    let sightings = Sightings::default();
    Prepared::with_notes(LineRunner { start, sightings }, Vec::new())
}

struct LineRunner {
    start: Start,
    sightings: Sightings,
}

impl Runner for LineRunner {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(LineSession::new(
            &self.start,
            setting,
            self.sightings.clone(),
        ))
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::ONE_TEST
    }

    fn plan(&self) -> Option<Listing> {
        self.start.plan()
    }

    fn lines_within(&self) -> Vec<Line> {
        self.sightings.lines()
    }

    fn partial_junits(&self) -> Vec<Utf8PathBuf> {
        self.start.partial_junits()
    }
}
