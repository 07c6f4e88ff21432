//! Applies a test's `ENVIRONMENT` and `ENVIRONMENT_MODIFICATION`.

use std::collections::BTreeMap;

use shardwatch_watchdog::Spec;

use super::listing::Properties;

/// The error names a modification that cannot be read.
pub(super) fn apply(spec: &mut Spec, properties: &Properties) -> Result<(), String> {
    for entry in &properties.environment {
        match entry.split_once('=') {
            Some((name, value)) => set(spec, name, Some(value.into())),
            None => set(spec, entry, None),
        }
    }
    let mut changed: BTreeMap<&str, Option<String>> = BTreeMap::new();
    for entry in &properties.environment_modification {
        let unreadable = || format!("its ENVIRONMENT_MODIFICATION `{entry}` cannot be read");
        let (name, rest) = entry.split_once('=').ok_or_else(unreadable)?;
        let (operation, value) = rest.split_once(':').ok_or_else(unreadable)?;
        let inherited = || {
            spec.lookup(name)
                .filter(|_| !spec.unset.iter().any(|unset| unset == name))
        };
        let old = changed
            .remove(name)
            .unwrap_or_else(inherited)
            .unwrap_or_default();
        let new = match operation {
            "reset" => continue,
            "unset" => None,
            "set" => Some(value.into()),
            _ => Some(extended(&old, operation, value).ok_or_else(unreadable)?),
        };
        changed.insert(name, new);
    }
    for (name, value) in changed {
        set(spec, name, value);
    }
    Ok(())
}

fn extended(old: &str, operation: &str, value: &str) -> Option<String> {
    let (kind, end) = operation.rsplit_once('_')?;
    let separator = match kind {
        "string" => "",
        "path_list" if cfg!(windows) => ";",
        "path_list" => ":",
        "cmake_list" => ";",
        _ => return None,
    };
    let separator = if old.is_empty() { "" } else { separator };
    match end {
        "append" => Some(format!("{old}{separator}{value}")),
        "prepend" => Some(format!("{value}{separator}{old}")),
        _ => None,
    }
}

fn set(spec: &mut Spec, name: &str, value: Option<String>) {
    spec.unset.retain(|unset| unset != name);
    match value {
        Some(value) => spec.env.push((name.into(), value)),
        None => spec.unset.push(name.into()),
    }
}
