//! How events and deadlines change what is known of a followed line.

pub(super) mod deadlines;
pub(super) mod ending;
pub(super) mod events;
pub(super) mod jobs;
pub(super) mod results;
pub(super) mod rounds;
pub(super) mod steering;
