//! What a person, or a CI host's log, is shown of a run.

mod github;
mod hints;
mod lines;
mod live;
pub(crate) mod summary;

pub(crate) use hints::Hints;
pub(crate) use lines::indented;
pub(crate) use live::Live;
