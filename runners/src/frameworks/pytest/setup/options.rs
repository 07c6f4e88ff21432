//! What is known of the options of pytest and its common plugins.

use shardwatch_watchdog::Spec;

use crate::command_line::arguments::Options;
use crate::command_line::words::program_name;
use crate::paths::files::with_slashes;

/// How the selecting options start whose values are paths. That of `--deselect` is an id.
const PATH_OPTIONS: [&str; 3] = ["--ignore", "-c ", "--config-file "];

const OPTIONS: Options = Options {
    selecting: &[
        "-k",
        "-m",
        "-c",
        "--deselect",
        "--ignore",
        "--ignore-glob",
        "--doctest-glob",
        "--config-file",
    ],
    harmless: &[
        ("-v", false),
        ("-q", false),
        ("-s", false),
        ("-x", false),
        ("-l", false),
        ("-r", true),
        ("-n", true),
        ("-o", true),
        ("-p", true),
        ("-W", true),
        ("--alluredir", true),
        ("--basetemp", true),
        ("--capture", true),
        ("--color", true),
        ("--cov", true),
        ("--disable-warnings", false),
        ("--dist", true),
        ("--durations", true),
        ("--exitfirst", false),
        ("--full-trace", false),
        ("--html", true),
        ("--json-report", true),
        ("--junit", true),
        ("--log-", true),
        ("--maxfail", true),
        ("--no-cov", false),
        ("--no-header", false),
        ("--no-summary", false),
        ("--numprocesses", true),
        ("--quiet", false),
        ("--randomly-", true),
        ("--report-log", true),
        ("--reruns", true),
        ("--self-contained-html", false),
        ("--show", true),
        ("--strict", false),
        ("--tb", true),
        ("--timeout", true),
        ("--verbos", true),
    ],
    switches: &[],
    has_name_filters: false,
};

pub(crate) fn names_pytest(words: &[String]) -> bool {
    words
        .iter()
        .any(|word| program_name(word).ends_with("pytest"))
}

/// What chooses tests in the lane's `command`, its environment and `arguments`.
pub(crate) fn selecting_arguments(command: &Spec, arguments: &[String]) -> Vec<String> {
    let mut words = command
        .lookup("PYTEST_ADDOPTS")
        .and_then(|options| shlex::split(&options))
        .unwrap_or_default();
    words.extend(
        command
            .words
            .iter()
            .skip_while(|word| !program_name(word).ends_with("pytest"))
            .skip(1)
            .cloned(),
    );
    words.extend_from_slice(arguments);
    // pytest reads further arguments from `@file`, one on each line.
    let expand = |word: String| match word
        .strip_prefix('@')
        .map(|file| std::fs::read_to_string(command.folder.join(file)))
    {
        Some(Ok(text)) => text.lines().map(str::to_owned).collect(),
        _ => vec![word],
    };
    let words: Vec<_> = words.into_iter().flat_map(expand).collect();
    let mut phrases = OPTIONS.selection(&words);
    // A shard on Windows may have `\` in the paths that another has `/` in.
    for phrase in &mut phrases {
        if PATH_OPTIONS.iter().any(|name| phrase.starts_with(name)) {
            *phrase = with_slashes(phrase);
        }
    }
    // The values of `-o` that choose tests.
    let settings = [
        "addopts=",
        "norecursedirs=",
        "python_classes=",
        "python_files=",
        "python_functions=",
    ];
    phrases.extend(
        words
            .into_iter()
            .filter(|word| settings.iter().any(|key| word.contains(key))),
    );
    phrases
}
