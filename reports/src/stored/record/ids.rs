//! How the ids of tests and units are spelt.

/// `unit::name`, or the bare unit.
pub fn test_id(unit: &str, name: Option<&str>) -> String {
    name.map_or_else(|| unit.to_owned(), |name| format!("{unit}::{name}"))
}

/// What stands for the unit in a result of the whole run, such as a coverage gate's.
pub fn session_unit(shard: usize, shards: usize) -> String {
    if shards > 1 {
        format!("(session of shard {shard} of {shards})")
    } else {
        "(session)".into()
    }
}

pub fn is_session(unit: &str) -> bool {
    unit.starts_with("(session") && unit.ends_with(')')
}

/// The id of one of several cargo targets that are built from the same `path`.
pub fn unit_variant(path: &str, variant: &str) -> String {
    format!("{path}@{variant}")
}

/// The file behind a unit: its id, without what `unit_variant` adds.
pub fn unit_path(unit: &str) -> &str {
    match unit.rsplit_once('@') {
        Some((path, variant)) if path.ends_with(".rs") && !variant.contains('/') => path,
        _ => unit,
    }
}
