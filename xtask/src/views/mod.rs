//! What a person, or a CI host's log, is shown of a run.

mod github;
mod hints;
mod lines;
mod live;
pub(crate) mod summary;

pub(crate) use self::hints::Hints;
pub(crate) use self::lines::indented;
pub(crate) use self::live::Live;
