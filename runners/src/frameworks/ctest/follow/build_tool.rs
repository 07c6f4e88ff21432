//! Sees through `make test`, `ninja test` and `cmake --build DIR --target test`. The tool itself is
//! asked what it would run. If that is ctest and nothing else, the line is as good as that ctest.

use std::fs::read_to_string;
use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;
use shardwatch_watchdog::{Host, Stop, run_once};

use crate::api::Suite;
use crate::command_line::line::assignment;
use crate::command_line::words::{self, Value, program_name};
use crate::frameworks::ctest::detect::TEST_FILE;
use crate::frameworks::ctest::invocation::is_ctests_name;

/// What make and ninja exit with if their command fails. A newer ninja passes ctest's own status on.
pub(super) const FAILING_STATUSES: [i32; 2] = [2, 1];
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// With one of these outside quotation marks, a command needs a shell.
const SHELL_SYNTAX: [char; 11] = ['$', '`', '|', '&', ';', '<', '>', '(', '*', '?', '~'];
const QUOTED: &str = r#"'[^']*'|"[^"$`\\]*"|\\."#;
/// The options of these tools that are known to change nothing for a test.
const HARMLESS_SWITCHES: [&str; 6] = ["-k", "-s", "-v", "--verbose", "--no-print-directory", "--"];
const HARMLESS_NUMBERS: [&str; 4] = ["-j", "--jobs", "--parallel", "-l"];
/// make reads the first of these that it finds.
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

/// A build tool's line, taken apart.
struct Build {
    folder: Utf8PathBuf,
    /// make passes those on its command line on to each test.
    variables: Vec<(String, String)>,
    /// The command that only prints what the line would run.
    dry_run: Vec<String>,
}

/// The suite with the ctest line that its command amounts to, if it does.
pub(super) async fn ctest_behind(host: &Host, suite: &Suite, stop: &Stop) -> Result<Option<Suite>> {
    let Some(build) = Build::of(suite).filter(|build| is_all_of_cmake(suite, &build.folder)) else {
        return Ok(None);
    };
    let answer = run_once(host, &suite.spec(build.dry_run), ANSWER_LIMIT, stop).await?;
    let Some(mut words) = only_command(&answer.stdout).filter(|_| answer.succeeded()) else {
        return Ok(None);
    };
    words.splice(1..1, ["--test-dir".into(), build.folder.into_string()]);
    Ok(Some(suite.started_by(&words, &build.variables)))
}

impl Build {
    /// `None` unless the line has only the goal `test`, and nothing that we do not know.
    fn of(suite: &Suite) -> Option<Self> {
        let mut dry_run = suite.command.clone();
        let mut words = dry_run.get(1..)?.to_vec();
        let (folder_option, added): (_, &[&str]) = match program_name(&dry_run[0]) {
            "make" | "gmake" => ("-C", &["-n"]),
            "ninja" => {
                words::take(&mut words, &["-f"], Value::Required);
                ("-C", &["-n", "-v"])
            }
            "cmake" => {
                words::take(&mut words, &["--config"], Value::Required);
                words::take_switch(&mut words, &["-t", "--target"]);
                if !dry_run.contains(&"--".into()) {
                    dry_run.push("--".into());
                }
                let end = dry_run.iter().position(|word| word == "--")?;
                dry_run.insert(end, "-v".into());
                ("--build", &["-n"])
            }
            _ => return None,
        };
        dry_run.extend(added.iter().map(ToString::to_string));
        let mut folder = suite.working_folder().to_owned();
        folder.extend(words::take(&mut words, &[folder_option], Value::Required));
        words::take_switch(&mut words, &HARMLESS_SWITCHES);
        words::take(&mut words, &HARMLESS_NUMBERS, Value::Number);
        // make would expand a `$`. In `ARGS`, the dry run shows what comes of that.
        let variable = |word: &str| {
            assignment(word).filter(|(name, value)| name == "ARGS" || !value.contains('$'))
        };
        let variables = words.iter().filter_map(|word| variable(word)).collect();
        words.retain(|word| variable(word).is_none());
        (words == ["test"]).then_some(Self {
            folder,
            variables,
            dry_run,
        })
    }
}

/// A makefile that CMake has not written may set the tests' variables, or act even in a dry run.
fn is_all_of_cmake(suite: &Suite, folder: &Utf8Path) -> bool {
    let mut makefiles = MAKEFILES.iter().map(|name| folder.join(name));
    let makefile = makefiles.find_map(|path| read_to_string(path).ok());
    folder.join(TEST_FILE).is_file()
        && folder.join("CMakeCache.txt").is_file()
        && makefile.is_none_or(|text| text.starts_with("# CMAKE generated file"))
        && suite.spec(&suite.command).lookup("MAKEFILES").is_none()
}

/// The words of the ctest that a dry run has `printed`, if there is no other command.
fn only_command(printed: &[String]) -> Option<Vec<String>> {
    let mut commands = printed.iter().filter(|line| !is_only_talk(line));
    let command = commands.next().filter(|_| commands.next().is_none())?;
    // ninja counts its steps, and names the folder.
    let command = match command.split_once(" && ") {
        Some((start, rest)) if start.starts_with('[') && start.contains("] cd ") => rest,
        _ => command,
    };
    let quoted = Regex::new(QUOTED).expect("a fixed pattern");
    let needs_a_shell = quoted.replace_all(command, "").contains(SHELL_SYNTAX);
    let words = shlex::split(command).filter(|_| !needs_a_shell)?;
    is_ctests_name(words.first()?).then_some(words)
}

fn is_only_talk(line: &str) -> bool {
    let remarks = [
        ": Entering directory",
        ": Leaving directory",
        " -E cmake_echo_color ",
        "Change Dir: ",
        "Run Build Command(s): ",
    ];
    line.trim().is_empty() || remarks.iter().any(|remark| line.contains(remark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_ctest_is_taken_from_a_dry_run() {
        for (printed, expected) in [
            (
                "make: Entering directory '/b'\ncmake -E cmake_echo_color x\n/bin/ctest -R 'a b' ",
                Some("/bin/ctest,-R,a b"),
            ),
            ("[0/1] cd /b && /bin/ctest -j2", Some("/bin/ctest,-j2")),
            ("[1/2] cc -c a.c\n[1/2] cd /b && /bin/ctest", None),
            ("[0/1] cd /b && /bin/ctest && ./upload", None),
            ("/bin/ctest -j$(nproc)", None),
            (
                r#"ctest -E 'a|b$' -R "c|d" -L e\|f"#,
                Some("ctest,-E,a|b$,-R,c|d,-L,e|f"),
            ),
            (r#"ctest -R "$NAME""#, None),
            ("ctest -E a|b", None),
            ("./run-tests", None),
            ("", None),
        ] {
            let lines = Vec::from_iter(printed.lines().map(String::from));
            let words = only_command(&lines).map(|words| words.join(","));
            assert_eq!(words.as_deref(), expected, "{printed}");
        }
    }
}
