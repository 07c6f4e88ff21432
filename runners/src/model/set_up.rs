//! What tests depend on, and can hang in.

use serde::Deserialize;

/// A step before tests that can hang or crash again and again, such as a fixture.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct SetUpStep {
    /// As a person would name it.
    pub what: String,
    /// It stands for many narrower steps, so it is given up on later.
    #[serde(default)]
    pub wide: bool,
}

/// What the schedule knows of set-up steps that have given trouble.
#[derive(Clone, Debug, Default)]
pub struct SetUpAdvice {
    /// A test that has one of these must not be tried. The latest is last.
    pub disabled: Vec<String>,
    /// Whether to say which steps have succeeded.
    pub wants_successes: bool,
}
