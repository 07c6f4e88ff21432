//! What the name of a GoogleTest test says of it.

use crate::model::{SetUpStep, UnitId};

pub(super) fn suite_of(test: &str) -> &str {
    test.split('.').next().unwrap_or(test)
}

/// The set-up of the test's suite.
pub(super) fn suite_set_up(unit: &UnitId, test: &str) -> SetUpStep {
    let suite = suite_of(test);
    SetUpStep {
        what: format!("the set-up of {unit}::{suite}"),
        wide: false,
    }
}

pub(super) fn is_disabled(name: &str) -> bool {
    name.split(['.', '/'])
        .any(|part| part.starts_with("DISABLED_"))
}
