//! A case: some files, and a script of commands and claims about them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::python::Pytest;
use crate::report;
use crate::shell::{Ran, Shell};
use crate::system::System;

const LANE_DEFAULTS: [&str; 5] = [
    "runner = \"pytest\"",
    "include = [\"tests/**/test_*.py\"]",
    "jobs = 2",
    "test-timeout = \"30s\"",
    "kill-grace = \"1s\"",
];

#[derive(Clone)]
pub(crate) struct Case {
    files: Vec<(String, String)>,
    script: Vec<String>,
    systems: Vec<System>,
}

impl Case {
    pub(crate) fn read(path: &Path) -> Self {
        let mut files: Vec<(String, String)> = Vec::new();
        for line in std::fs::read_to_string(path).unwrap().lines() {
            match (
                line.strip_prefix("-- ")
                    .and_then(|rest| rest.strip_suffix(" --")),
                files.last_mut(),
            ) {
                (Some(name), _) => files.push((name.into(), String::new())),
                (None, Some((_, text))) => text.extend([line, "\n"]),
                (None, None) => {}
            }
        }
        let mut take = |wanted: &str| {
            files
                .iter()
                .position(|(name, _)| name == wanted)
                .map(|at| files.remove(at).1)
        };
        let script = take("script").expect("a case has a script");
        let systems = take("systems").unwrap_or("linux".into());
        let lane = take("lane").unwrap_or_default();
        if lane.trim() != "none" {
            let own_keys: Vec<_> = lane
                .lines()
                .take_while(|line| !line.starts_with('['))
                .map(|line| line.split(' ').next())
                .collect();
            let defaults = LANE_DEFAULTS
                .iter()
                .filter(|line| !own_keys.contains(&line.split(' ').next()));
            files.push((
                "ci-config.toml".into(),
                format!(
                    "[lanes.gpu]\n{}{lane}",
                    defaults.map(|line| format!("{line}\n")).collect::<String>()
                ),
            ));
        }
        Self {
            files,
            systems: systems.split_whitespace().map(System::named).collect(),
            script: script
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(Into::into)
                .collect(),
        }
    }

    pub(crate) fn runs_on(&self, system: System) -> bool {
        self.systems.contains(&system)
    }

    /// A case that runs where there is no shell uses none anywhere.
    fn uses_bash(&self) -> bool {
        self.systems.iter().all(|system| system.has_a_shell())
    }

    pub(crate) fn has_what_it_needs(&self) -> bool {
        self.script
            .iter()
            .filter_map(|line| line.strip_prefix("needs "))
            .all(|condition| is_true(condition, self.uses_bash()))
    }

    pub(crate) fn play(&self, pytest: Pytest, system: System) -> Result<()> {
        let top = tempfile::Builder::new().prefix("case-").tempdir()?;
        let shell = Shell::new(
            top.path(),
            pytest.install()?,
            &system.program()?,
            self.uses_bash(),
        )?;
        let folder = shell.top.join("case");
        for (name, text) in &self.files {
            std::fs::create_dir_all(folder.join(name).parent().unwrap())?;
            std::fs::write(folder.join(name), text)?;
        }
        let mut stage = Stage {
            shell,
            ran: Ran::default(),
            report: folder.join("ci-reports/gpu"),
            folder,
        };
        for (at, line) in self.script.iter().enumerate() {
            let status_follows = self
                .script
                .get(at + 1)
                .is_some_and(|next| next.starts_with("exit "));
            let played = stage.play(line, status_follows);
            let said = &stage.ran.output;
            played.with_context(|| {
                format!(
                    "{}\n\nat `{line}`",
                    &said[said.floor_char_boundary(said.len().saturating_sub(3000))..]
                )
            })?;
        }
        Ok(())
    }
}

/// Without bash, the `condition` is the name of a program.
fn is_true(condition: &str, uses_bash: bool) -> bool {
    if !uses_bash {
        return which::which(condition).is_ok();
    }
    let mut command = Command::new("bash");
    command
        .args(["-c", condition])
        .env("REPOSITORY", concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

struct Stage {
    shell: Shell,
    ran: Ran,
    folder: PathBuf,
    report: PathBuf,
}

impl Stage {
    fn play(&mut self, line: &str, status_follows: bool) -> Result<()> {
        match line.split_once(' ').context("a line has two parts")? {
            ("$", command) => {
                self.ran = Ran::default();
                self.ran = self.shell.run(command)?;
                ensure!(
                    status_follows || self.ran.status == 0,
                    "it exited with {}",
                    self.ran.status
                );
            }
            ("needs", condition) => {
                ensure!(is_true(condition, self.shell.uses_bash), "it is missing")
            }
            ("patience", seconds) => self.shell.limit = Duration::from_secs(seconds.parse()?),
            ("exit", status) => ensure!(
                status.parse() == Ok(self.ran.status),
                "it exited with {}",
                self.ran.status
            ),
            ("says", text) => ensure!(self.ran.output.contains(text), "it does not"),
            ("omits", text) => ensure!(!self.ran.output.contains(text), "it says it"),
            ("report", folder) => self.report = self.folder.join(folder),
            ("count", claim) => {
                let (outcome, wanted) = claim.split_once(' ').context("count OUTCOME N")?;
                let count = report::read(&self.report)?
                    .iter()
                    .filter(|test| outcome == "all" || test.outcome == outcome)
                    .count();
                ensure!(wanted.parse() == Ok(count), "there are {count}");
            }
            _ => {
                let (id, claim) = line.split_once(" = ").context("it is no kind of line")?;
                let tests = report::read(&self.report)?;
                let mut parts = claim.split(" ~ ");
                let some = || {
                    tests
                        .iter()
                        .take(12)
                        .map(|test| test.id.as_str())
                        .collect::<Vec<_>>()
                };
                let test = tests
                    .iter()
                    .find(|test| test.id == id)
                    .with_context(|| format!("it is not among {:?}", some()))?;
                ensure!(
                    parts.next() == Some(&test.outcome),
                    "it is {}:\n{}",
                    test.outcome,
                    test.shown
                );
                for part in parts {
                    let holds = part
                        .strip_prefix('!')
                        .map_or(test.shown.contains(part), |absent| {
                            !test.shown.contains(absent)
                        });
                    ensure!(
                        holds,
                        "`{part}` does not hold for its JUnit case:\n{}",
                        test.shown
                    );
                }
            }
        }
        Ok(())
    }
}
