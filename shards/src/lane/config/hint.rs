//! Suggests what a misspelt name was meant to be.

use shardwatch_reports::text;

/// The end of a message: the nearest of `valid` if one is near, and otherwise all of them.
pub(crate) fn hint(wrong: &str, valid: &[impl AsRef<str>]) -> String {
    let wrong = text::shorten(wrong, 200).to_lowercase();
    let likeness = |name: &str| {
        let is_part = wrong.len() > 2 && (name.contains(&wrong) || wrong.contains(name));
        strsim::normalized_damerau_levenshtein(&wrong, name) + if is_part { 0.5 } else { 0.0 }
    };
    let scored = valid
        .iter()
        .map(|name| (likeness(name.as_ref()), name.as_ref()));
    // Of equally near ones, the first wins.
    match scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 0.5 => format!("; did you mean `{name}`?"),
        _ => format!("; the choices are {}", text::some_of(valid, 30)),
    }
}
