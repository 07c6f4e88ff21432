//! Sees through `make test`, `ninja test` and `cmake --build DIR --target test`. The tool itself is
//! asked what it would run. If that is ctest and nothing else, the line is as good as that ctest.

use std::time::Duration;

use anyhow::Result;
use camino::Utf8PathBuf;
use shardwatch_watchdog::{Host, Stop, run_once};

use crate::api::Suite;
use crate::command_line::words::{self, Value, program_name};
use crate::frameworks::ctest::detect::TEST_FILE;
use crate::frameworks::ctest::invocation::is_ctests_name;

/// What make and ninja exit with if their command fails. A newer ninja passes ctest's own status on.
pub(super) const FAILING_STATUSES: [i32; 2] = [2, 1];
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// With one of these, a command needs a shell.
const SHELL_SYNTAX: [char; 9] = ['$', '`', '|', '&', ';', '<', '>', '(', '*'];

/// The ctest line that the suite's command amounts to, if it does.
pub(super) async fn ctest_behind(
    host: &Host,
    suite: &Suite,
    stop: &Stop,
) -> Result<Option<Vec<String>>> {
    let Some((folder, question)) = dry_run(suite) else {
        return Ok(None);
    };
    // In a makefile that CMake has not written, even a dry run may do something.
    let is_of_cmake = ["CMakeCache.txt", TEST_FILE].map(|name| folder.join(name).is_file());
    if is_of_cmake.contains(&false) {
        return Ok(None);
    }
    let answer = run_once(host, &suite.spec(question), ANSWER_LIMIT, stop).await?;
    let Some(mut words) = only_command(&answer.stdout).filter(|_| answer.succeeded()) else {
        return Ok(None);
    };
    words.splice(1..1, ["--test-dir".into(), folder.into_string()]);
    Ok(Some(words))
}

/// The build folder, and the command that only prints what the suite's would run.
fn dry_run(suite: &Suite) -> Option<(Utf8PathBuf, Vec<String>)> {
    let mut words = suite.command.clone();
    let (folder_option, added): (_, &[&str]) = match program_name(words.first()?) {
        "make" | "gmake" => ("-C", &["-n"]),
        "ninja" => ("-C", &["-n", "-v"]),
        "cmake" if !words.contains(&"--".into()) => ("--build", &["-v", "--", "-n"]),
        _ => return None,
    };
    let folders = words::values(&words, &[folder_option], Value::Required);
    let mut folder = suite.working_folder().to_owned();
    folder.extend(folders);
    let has_the_goal = words.contains(&"test".into());
    words.extend(added.iter().map(ToString::to_string));
    has_the_goal.then_some((folder, words))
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
    let words = shlex::split(command).filter(|_| !command.contains(SHELL_SYNTAX))?;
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
            ("./run-tests", None),
            ("", None),
        ] {
            let lines = Vec::from_iter(printed.lines().map(String::from));
            let words = only_command(&lines).map(|words| words.join(","));
            assert_eq!(words.as_deref(), expected, "{printed}");
        }
    }
}
