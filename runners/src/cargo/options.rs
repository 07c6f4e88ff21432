//! What is known of the options of `cargo test` and of libtest.

use shardwatch_reports::record::{Note, NoteKind};

use crate::arguments::Options;

/// libtest's options.
pub(super) const LIBTEST: Options = Options {
    selecting: &["--skip"],
    harmless: &[
        ("--test-threads", true),
        ("--format", true),
        ("--color", true),
        ("--logfile", true),
        ("--shuffle-seed", true),
        ("--shuffle", false),
        ("--nocapture", false),
        ("--no-capture", false),
        ("--show-output", false),
        ("--quiet", false),
        ("-q", false),
    ],
    switches: &[
        "--exact",
        "--ignored",
        "--include-ignored",
        "--test",
        "--bench",
    ],
    has_name_filters: true,
};

/// The options of `cargo test` itself.
pub(super) const BUILD: Options = Options {
    selecting: &[
        "-p",
        "--package",
        "--exclude",
        "-F",
        "--features",
        "--test",
        "--bin",
        "--example",
        "--bench",
    ],
    harmless: &[
        ("-j", true),
        ("--jobs", true),
        ("--target-dir", true),
        ("--locked", false),
        ("--offline", false),
    ],
    switches: &[],
    has_name_filters: false,
};

/// The flags of `cargo test` that take the next word.
pub(super) const FLAGS_WITH_A_VALUE: [&str; 21] = [
    "-p",
    "--package",
    "--exclude",
    "-F",
    "--features",
    "--test",
    "--bin",
    "--example",
    "--bench",
    "-j",
    "--jobs",
    "--target",
    "--target-dir",
    "--profile",
    "--manifest-path",
    "--lockfile-path",
    "--message-format",
    "--color",
    "--config",
    "-Z",
    "-C",
];

/// The flags that choose targets.
pub(super) const TARGET_FLAGS: [&str; 10] = [
    "--lib",
    "--bin",
    "--bins",
    "--test",
    "--tests",
    "--example",
    "--examples",
    "--bench",
    "--benches",
    "--all-targets",
];

/// Flags whose effect the user would miss, and what to do instead.
const WITHOUT_EFFECT: [(&str, &str); 5] = [
    ("--shuffle", "tests run in the order of their listing"),
    ("--logfile", "the results are in the report folder"),
    ("--format", "the results are in the report folder"),
    ("--ensure-time", "use test-timeout"),
    ("--bench", "benchmarks run once, as tests"),
];

/// A note for each of libtest's `arguments` that has no effect.
pub(super) fn without_effect(arguments: &[String]) -> Vec<Note> {
    let given = WITHOUT_EFFECT
        .iter()
        .filter(|(flag, _)| arguments.iter().any(|word| word.starts_with(flag)));
    given
        .map(|(flag, advice)| {
            Note::new(
                NoteKind::Option,
                format!("libtest's {flag} has no effect; {advice}"),
            )
        })
        .collect()
}
