//! Writes commands for a person to paste into a shell.

use std::path::Path;

use crate::Lane;

/// One line in which each word stays one word, whatever it holds.
pub fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

fn quote(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "/.:_-+,=@".contains(c))
    {
        word.into()
    } else if word.contains(char::is_control) {
        // The only quoting that keeps a control character off the terminal and the line in one
        // piece.
        let escaped = word.bytes().map(|byte| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).into()
            } else {
                format!("\\x{byte:02x}")
            }
        });
        format!("$'{}'", escaped.collect::<String>())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `path` as an argument to a command that is typed in `folder`.
pub fn path_from(folder: &Path, path: &Path) -> String {
    let near = pathdiff::diff_paths(folder.join(path), folder)
        .filter(|near| path.is_relative() || !near.starts_with("../../.."));
    match near.as_deref().unwrap_or(path).to_string_lossy() {
        text if text.is_empty() => ".".into(),
        text if text.starts_with('-') => format!("./{text}"),
        text => text.into(),
    }
}

/// A unit or a test as `ci` takes it in `folder`. A huge id is cut back to its function.
pub fn test_argument(lane: &Lane, folder: &Path, unit: &str, name: Option<&str>) -> String {
    let unit = if lane.seeds.is_some() {
        unit.into()
    } else {
        path_from(folder, &path_clean::clean(lane.root.join(unit)))
    };
    let name = name.map(|name| {
        if name.len() > 500 {
            name.split('[').next().unwrap_or(name)
        } else {
            name
        }
    });
    shardwatch_reports::record::test_id(&unit, name)
}

/// A `ci` command for the lane, with `words` for us and `arguments` for the framework.
pub fn ci_line(
    program: &str,
    lane: &Lane,
    words: impl IntoIterator<Item = String>,
    arguments: &[String],
) -> String {
    let start = [program, "ci", "--lane", &lane.name].map(str::to_owned);
    let separator = (!arguments.is_empty()).then(|| "--".to_owned());
    let timeout = lane.test_timeout_is_forced.then(|| {
        format!(
            "--test-timeout={}",
            humantime::format_duration(lane.test_timeout)
        )
    });
    line(
        start
            .into_iter()
            .chain(timeout)
            .chain(words)
            .chain(separator)
            .chain(arguments.iter().cloned()),
    )
}
