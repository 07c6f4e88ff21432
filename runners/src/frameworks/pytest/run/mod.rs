//! What a run's processes share, and the controller that speaks for them all.

pub(crate) mod controller_session;
pub(crate) mod history;
pub(crate) mod relay;
pub(crate) mod shared;
pub(crate) mod start;
