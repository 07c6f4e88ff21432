//! Writes commands for a person to paste into a shell.

use std::path::Path;
use std::time::Duration;

use shardwatch_reports::record::test_id;
pub use shardwatch_reports::text::{shell_command as line, shell_words as words};
use shardwatch_runners::{TestName, files};

use crate::lane::config::Lane;

const LONGEST_NAME: usize = 500;

/// `path` as an argument to a command that is typed in `folder`.
pub fn path_from(folder: impl AsRef<Path>, path: impl AsRef<Path>) -> String {
    let folder = folder.as_ref();
    let path = path.as_ref();
    let whole = folder.join(path);
    let is_on_the_same_drive = whole.components().next() == folder.components().next();
    let near = pathdiff::diff_paths(whole, folder)
        .filter(|_| is_on_the_same_drive)
        .filter(|near| path.is_relative() || !near.starts_with("../../.."));
    match near.as_deref().unwrap_or(path).to_string_lossy() {
        text if text.is_empty() => ".".into(),
        text if text.starts_with('-') => format!("./{}", files::with_slashes(&text)),
        text => files::with_slashes(&text),
    }
}

/// A unit or a test as `ci` takes it in `folder`. A huge id is cut back to its function.
pub fn test_argument(
    lane: &Lane,
    folder: impl AsRef<Path>,
    unit: &str,
    name: Option<&str>,
) -> String {
    let unit = if lane.is_a_path(lane.root(), unit) {
        path_from(folder, files::clean(&lane.root().join(unit)))
    } else {
        unit.into()
    };
    // It would be taken for an option.
    let unit = match unit.starts_with('-') {
        true => format!("./{unit}"),
        false => unit,
    };
    match name {
        Some(name) if name.len() > LONGEST_NAME => {
            test_id(&unit, Some(TestName::from(name).function()))
        }
        name => test_id(&unit, name),
    }
}

/// A `ci` or `run` command for the lane, with `words` for us and `arguments` for the framework.
pub fn ci_line(
    program: &[String],
    lane: &Lane,
    words: impl IntoIterator<Item = String>,
    arguments: &[String],
) -> String {
    let command = if lane.line.is_some() { "run" } else { "ci" };
    let mut all = [program, &[command.to_owned()]].concat();
    if !lane.has_no_configuration() {
        all.extend(["--lane".into(), lane.name.clone()]);
    }
    if let Some(limit) = lane.forced_test_timeout() {
        all.push(option("--test-timeout", limit));
    }
    if lane.timeouts.file_is_forced {
        all.push(option("--file-timeout", lane.timeouts.file.after));
    }
    all.extend(words);
    let trailing_words = lane.line.as_ref().map_or(arguments, |line| &line.words);
    if !trailing_words.is_empty() {
        all.push("--".into());
        all.extend_from_slice(trailing_words);
    }
    line(all)
}

fn option(name: &str, limit: Duration) -> String {
    format!("{name}={}", humantime::format_duration(limit))
}

/// The `bisect` command for the run of the lane called `name` that reported to `folder`.
pub fn bisect_line(program: &[String], name: &str, lane: Option<&Lane>, folder: &str) -> String {
    let mut all = [program, &["bisect".to_owned()]].concat();
    if !lane.is_some_and(Lane::has_no_configuration) {
        all.extend(["--lane".into(), name.into()]);
    }
    all.extend(["--from".into(), folder.into()]);
    line(all)
}
