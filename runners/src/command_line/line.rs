//! A user's own test line, and the words in it that are no framework's.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shardwatch_watchdog::Spec;

use super::launchers::is_launcher;
use super::words::program_name;
use crate::model::UnitId;

/// Programs that may be given a framework's name, and cannot carry a worker of ours.
const NOT_WRAPPERS: [&str; 14] = [
    "bazel",
    "deepspeed",
    "docker",
    "just",
    "make",
    "ninja",
    "nox",
    "npm",
    "pip",
    "podman",
    "srun",
    "ssh",
    "task",
    "tox",
];
/// Programs that run the words which follow their own, and leave those to end as they will.
pub(crate) const PLAIN_WRAPPERS: [&str; 14] = [
    "compute-sanitizer",
    "conda",
    "ionice",
    "mamba",
    "micromamba",
    "nice",
    "numactl",
    "pixi",
    "setarch",
    "stdbuf",
    "taskset",
    "uv",
    "valgrind",
    "xvfb-run",
];
const SHELLS: [&str; 7] = ["bash", "cmd", "dash", "powershell", "pwsh", "sh", "zsh"];
/// Wrappers' options whose value is a package or an environment, as in `uv run --with pytest`.
const NAMING_OPTIONS: [&str; 9] = [
    "--with",
    "-w",
    "--from",
    "--group",
    "--extra",
    "--name",
    "-n",
    "--environment",
    "-e",
];

/// What the words of a followed line say of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LineKind {
    /// It may have any number of steps, and of harnesses that can be seen.
    #[default]
    Script,
    /// It is one harness and nothing else.
    Harness {
        has_workers: bool,
    },
    /// These two are one harness too, and are steered: we have them list their tests, and can start
    /// them for any part of those.
    CTest,
    Nextest,
}

impl LineKind {
    /// The harnesses that can be seen inside a script, for a message.
    pub const HARNESSES: &str = "pytest, unittest, lit, ctest or nextest";
}

/// What a suite keeps of the line that it was read from.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// The whole line, and the folder that it was typed in.
    pub words: Vec<String>,
    pub folder: Utf8PathBuf,
    /// The variables that it starts by setting, and the words after those.
    pub variables: Vec<(String, String)>,
    pub command: Vec<String>,
    pub kind: LineKind,
    /// The words that select files and tests. The suite's `command` is without them.
    pub typed: Vec<String>,
    /// The files and folders that it selects, in its order and in the form that units have.
    pub paths: Vec<String>,
    /// By unit: the tests that it names, unless it wants the whole unit.
    pub tests: BTreeMap<String, Vec<String>>,
    /// The one unit of a line that no framework can read.
    pub single_unit: Option<UnitId>,
    /// Where it asks for a JUnit file. Ours is put there, unless its framework gets to write it.
    pub junit: Option<Utf8PathBuf>,
}

impl Line {
    /// The unit of a line that is one test.
    pub const UNIT: &str = "command";

    pub fn new(words: Vec<String>, folder: Utf8PathBuf) -> Self {
        let mut command = words.clone();
        Self {
            words,
            folder,
            variables: take_variables(&mut command),
            command,
            ..Self::default()
        }
    }

    /// A command that a script has started, with all its variables.
    pub(crate) fn within_a_script(spec: &Spec) -> Self {
        Self {
            variables: spec.env.clone(),
            ..Self::new(spec.words.clone(), spec.folder.clone())
        }
    }

    /// The first `count` words of the command, which come before a framework's name, as they must
    /// be to run several times at once. A variable among them may join the line's own.
    pub(crate) fn adapt_wrappers(&mut self, count: usize) -> Vec<String> {
        let mut adapted = Vec::new();
        for word in self.command[..count].iter().cloned() {
            match assignment(&word) {
                // It would replace the path to our pytest plugin.
                Some(variable) if variable.0 == "PYTHONPATH" => self.variables.push(variable),
                // Without this option, every process would ask for the same display.
                _ if program_name(&word) == "xvfb-run" => {
                    adapted.extend([word, "--auto-servernum".into()])
                }
                _ => adapted.push(word),
            }
        }
        adapted
    }

    /// For sorting units into the order in which the line names them.
    pub fn place_of(&self, unit: &UnitId) -> Option<usize> {
        let covers = |path: &String| path == "." || unit.path().starts_with(path);
        self.paths.iter().position(covers)
    }
}

/// A word such as `NAME=value`, as a shell or `env` reads it.
pub(crate) fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.into(), value.into()))
}

/// Takes the variables off the front of a line, be they bare or behind `env`.
pub(crate) fn take_variables(words: &mut Vec<String>) -> Vec<(String, String)> {
    let has_env = words
        .first()
        .is_some_and(|word| program_name(word) == "env");
    let start = usize::from(has_env);
    let variables: Vec<_> = words[start..]
        .iter()
        .map_while(|word| assignment(word))
        .collect();
    let end = start + variables.len();
    // With options, `env` does more than set variables.
    if words.get(end).is_none_or(|next| next.starts_with('-')) {
        return Vec::new();
    }
    words.drain(..end);
    if end == 0 {
        variables
    } else {
        [variables, take_variables(words)].concat()
    }
}

/// The position of the first word that `is_program`, if only wrappers come before it.
pub(crate) fn position_behind_wrappers(
    words: &[String],
    is_program: impl Fn(&str) -> bool,
) -> Option<usize> {
    let position = position_behind_launcher(words, is_program)?;
    (!words[..position].iter().any(|word| is_launcher(word))).then_some(position)
}

/// As `position_behind_wrappers`, for a framework that can run as several ranks.
pub(crate) fn position_behind_launcher(
    words: &[String],
    is_program: impl Fn(&str) -> bool,
) -> Option<usize> {
    let mut previous = "";
    for (position, word) in words.iter().enumerate() {
        if NOT_WRAPPERS.contains(&program_name(word)) {
            return None;
        }
        if is_program(word) && !NAMING_OPTIONS.contains(&previous) {
            return Some(position);
        }
        previous = word;
    }
    None
}

/// Whether the program runs the script that follows it.
pub(crate) fn is_interpreter(word: &str) -> bool {
    SHELLS.contains(&program_name(word)) || program_name(word).starts_with("python")
}

/// Whether these words, which come before a harness's name, only start that harness, and pass our
/// variables on to it.
pub(crate) fn only_starts(wrapper: &[String]) -> bool {
    let is_a_script = |word: &str| {
        SHELLS.contains(&program_name(word))
            || [".bat", ".ps1", ".py", ".sh"]
                .iter()
                .any(|end| word.ends_with(end))
            || (word.starts_with("./") && !word.contains("bin/"))
    };
    let drops_variables = |word: &str| ["-E", "-I", "-S", "-i", "-Im", "-Em"].contains(&word);
    !wrapper
        .iter()
        .any(|word| is_a_script(word) || drops_variables(word))
}

/// Whether these words, which come before a harness's name, start that harness once, on this
/// machine, and with the words that follow.
pub(crate) fn passes_words_on(wrapper: &[String]) -> bool {
    let others = ["cmake", "env", "flock", "nohup", "time", "timeout"];
    let is_known = |word: &String| {
        let name = program_name(word);
        PLAIN_WRAPPERS.contains(&name) || others.contains(&name)
    };
    wrapper.first().is_none_or(is_known) && only_starts(wrapper)
}

/// Whether a `wrapper` may stand before each test in place of before the whole run. Most may not:
/// `timeout` would hide a crash, and `env` or `cmake -E chdir` would outrank a test's own settings.
pub(crate) fn suits_each_test(wrapper: &[String]) -> bool {
    let interferes = |word: &String| {
        ["env", "timeout", "time", "cmake", "sh", "bash"].contains(&program_name(word))
            || word.ends_with(".sh")
    };
    wrapper
        .first()
        .is_none_or(|first| PLAIN_WRAPPERS.contains(&program_name(first)))
        && !wrapper.iter().any(interferes)
}
