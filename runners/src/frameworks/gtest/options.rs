//! What is known of GoogleTest's flags and variables.

use anyhow::{Result, ensure};
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_watchdog::Spec;

use crate::command_line::arguments::Options;
use crate::command_line::words::{self, Value};

pub(super) const SHARD_COUNT: &str = "GTEST_TOTAL_SHARDS";
pub(super) const SHARD_INDEX: &str = "GTEST_SHARD_INDEX";
pub(super) const SHARD_STATUS_FILE: &str = "GTEST_SHARD_STATUS_FILE";
pub(super) const FAIL_FAST: &str = "GTEST_FAIL_FAST";

/// Flags that would change the lines we follow, or run a test other than once. They come last, and
/// so win.
pub(super) const FORCED: [&str; 3] = [
    "--gtest_color=no",
    "--gtest_repeat=1",
    "--gtest_print_time=1",
];
/// So would these, which 1.10 does not know and so cannot be given.
pub(super) const OVERRULED_FLAGS: [&str; 2] = ["--gtest_brief", "--gtest_fail_fast"];

/// With these, an executable would run or print only a part of the tests that it is asked for.
pub(super) const UNSET_VARIABLES: [&str; 6] = [
    SHARD_COUNT,
    SHARD_INDEX,
    SHARD_STATUS_FILE,
    "GTEST_BRIEF",
    FAIL_FAST,
    "TESTBRIDGE_TEST_RUNNER_FAIL_FAST",
];

/// Settings, by the name in their flag and their variable, that in a lane do not do what the user
/// expects, and what to say.
const NOTED: [(&str, &str); 3] = [
    ("total_shards", "has no effect; use --shard"),
    ("fail_fast", "has no effect; use --fail-fast"),
    (
        "output",
        "gets only the tests of the last process that writes it; the report folder has them all",
    ),
];

const OPTIONS: Options = Options {
    selecting: &[
        "--gtest_filter",
        "--gtest_flagfile",
        "--gtest_also_run_disabled_tests",
    ],
    harmless: &[("--gtest_", false)],
    switches: &[],
    has_name_filters: false,
};

/// What chooses tests in the lane's `command`, its environment and `arguments`.
pub(super) fn selecting_arguments(command: &Spec, arguments: &[String]) -> Vec<String> {
    let mut words: Vec<_> = command
        .words
        .iter()
        .filter(|word| word.starts_with("--gtest_"))
        .cloned()
        .collect();
    for name in ["filter", "flagfile", "also_run_disabled_tests"] {
        let value = command.lookup(&format!("GTEST_{}", name.to_uppercase()));
        words.extend(value.map(|value| format!("--gtest_{name}={value}")));
    }
    OPTIONS.selection(&[&words, arguments].concat())
}

/// Which of GoogleTest's own shards the `command` is, as phrases for `selecting_arguments`.
pub(super) fn own_shard(command: &Spec) -> Vec<String> {
    let phrase = |name| Some(format!("{name}={}", command.lookup(name)?));
    Vec::from_iter([SHARD_INDEX, SHARD_COUNT].into_iter().filter_map(phrase))
}

/// The value of the flag `--gtest_NAME`, or else of its variable.
pub(super) fn setting(command: &Spec, name: &str) -> Option<String> {
    let flag = format!("--gtest_{name}");
    let typed = words::values(&command.words, &[&flag], Value::None).pop();
    typed.or_else(|| command.lookup(&format!("GTEST_{}", name.to_uppercase())))
}

pub(super) fn is_on(command: &Spec, name: &str) -> bool {
    setting(command, name).is_some_and(|value| !value.starts_with(['0', 'f', 'F']))
}

/// Refuses the settings that only a line can have, and returns a note for each that has no effect.
pub(super) fn check_lane(spec: &Spec) -> Result<Vec<Note>> {
    ensure!(
        setting(spec, "repeat").is_none_or(|count| count == "1"),
        "use --repeat in place of --gtest_repeat or GTEST_REPEAT"
    );
    let mut notes = Vec::new();
    for (name, remark) in NOTED {
        let flag = format!("--gtest_{name}");
        let variable = format!("GTEST_{}", name.to_uppercase());
        if spec.words.iter().any(|word| word.starts_with(&flag)) {
            notes.push(Note::new(NoteKind::Option, format!("{flag} {remark}")));
        } else if spec.lookup(&variable).is_some() {
            notes.push(Note::new(NoteKind::Option, format!("{variable} {remark}")));
        }
    }
    Ok(notes)
}

/// GoogleTest writes only one.
pub(super) fn asks_for_a_report(spec: &Spec) -> bool {
    let has_flag = spec
        .words
        .iter()
        .any(|word| word.starts_with("--gtest_output"));
    let variables = ["GTEST_OUTPUT", "XML_OUTPUT_FILE"];
    has_flag || variables.iter().any(|name| spec.lookup(name).is_some())
}
