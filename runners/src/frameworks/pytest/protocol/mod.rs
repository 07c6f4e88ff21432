//! What passes between us and one pytest process. `docs/design/pytest-protocol.md` describes it.

pub(crate) mod conversation;
pub(crate) mod messages;
pub(crate) mod problems;
pub(crate) mod run_gates;
