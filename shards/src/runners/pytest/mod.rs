//! The pytest runner. A worker is one pytest session, driven a test at a time by the plugin in
//! `shardwatch_pytest`.

mod named;
mod problems;
mod session;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::arguments::Options;
use super::{Events, Launch, Need, Request, Runner, Seat, as_argument};
use crate::config::{Isolation, Lane};
use crate::selection::Pick;
use crate::watchdog::{Channel, CommandLine, run_once};
use crate::{Host, discovery};

pub(crate) const PACKAGE: &str = "shardwatch_pytest";

/// pytest's exit status for arguments that it rejects.
pub(crate) const USAGE_ERROR: i32 = 4;

macro_rules! modules {
    ($($name:literal),*) => { &[$((concat!($name, ".py"), include_str!(concat!("shardwatch_pytest/", $name, ".py")))),*] };
}
const MODULES: &[(&str, &str)] = modules!(
    "__init__",
    "channel",
    "collection",
    "conftests",
    "describe",
    "files",
    "filters",
    "folders",
    "limits",
    "named",
    "needs",
    "observer",
    "options",
    "phases",
    "problems",
    "reports",
    "requests",
    "start_up",
    "state",
    "streams",
    "terminal",
    "worker"
);

/// Of pytest and its common plugins.
pub(super) const OPTIONS: Options = Options {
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

/// What chooses tests in the lane's `command`, its environment and `arguments`.
pub(super) fn selecting_arguments(command: &CommandLine, arguments: &[String]) -> Vec<String> {
    let mut words = command
        .lookup("PYTEST_ADDOPTS")
        .and_then(|options| shlex::split(&options))
        .unwrap_or_default();
    words.extend(
        command
            .words
            .iter()
            .skip_while(|word| !word.ends_with("pytest"))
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

pub(super) struct Pytest {
    words: Vec<String>,
    /// The end of `words`, from our own command line.
    arguments: Vec<String>,
    root: PathBuf,
    /// Where the lane's patterns start. Options that a `conftest.py` adds exist only if pytest is
    /// started on its folder.
    folders: Vec<String>,
    isolation: Isolation,
    /// The files that were asked for by name, as JSON.
    named: String,
    /// For `PYTEST_XDIST_TESTRUNUID`.
    run: String,
}

impl Pytest {
    pub(super) fn new(lane: &Lane, picks: &[Pick], arguments: &[String]) -> Result<Self> {
        let mut folders: Vec<_> = lane
            .include
            .iter()
            .map(|pattern| discovery::base_folder(&lane.root, pattern))
            .collect();
        folders.sort();
        folders.dedup();
        let words = [&command(lane), arguments].concat();
        let run = format!("{:032x}", fastrand::u128(..));
        Ok(Self {
            words,
            arguments: arguments.to_vec(),
            root: lane.root.clone(),
            folders,
            isolation: lane.isolation,
            named: serde_json::to_string(&named::Named::among(picks, lane)?)?,
            run,
        })
    }

    /// Absolute, for a wrapper that changes folder, unless pytest would take part of that for a
    /// test's name.
    fn argument(&self, path: &str) -> String {
        let absolute = path_clean::clean(self.root.join(path))
            .to_string_lossy()
            .into_owned();
        if absolute.contains('[') || absolute.contains("::") {
            as_argument(path)
        } else {
            absolute
        }
    }
}

impl Runner for Pytest {
    fn is_resident(&self) -> bool {
        true
    }

    fn failure_sets_exit_status(&self) -> bool {
        false
    }

    fn start_up_needs(&self, unit: &str) -> Vec<Need> {
        let everywhere = |wide| Need {
            what: "pytest's start-up".into(),
            wide,
        };
        match self.isolation {
            Isolation::Worker => vec![everywhere(false)],
            // Started on a file, pytest loads that folder's `conftest.py` at once.
            Isolation::File => {
                let folder = unit.rsplit_once('/').map_or(".", |(folder, _)| folder);
                vec![
                    Need {
                        what: format!("pytest's start-up in {folder}"),
                        wide: false,
                    },
                    everywhere(true),
                ]
            }
        }
    }

    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let Request::Collect { unit, .. } = request else {
            bail!("a pytest worker starts by collecting")
        };
        let paths: Vec<_> = match self.isolation {
            Isolation::Worker => self
                .folders
                .iter()
                .map(|folder| self.argument(folder))
                .collect(),
            Isolation::File => vec![self.argument(unit)],
        };
        let (mut session, folder) =
            session::Session::new(seat, self.start_up_needs(unit), cannot_start(&self.words))?;
        super::Decoder::send(&mut session, request)?;
        std::fs::write(folder.join("named"), &self.named)
            .context("cannot write a file for pytest")?;
        let settings = serde_json::json!({
            "folder": folder,
            "root": self.root,
            "bases": self.folders,
            "arguments": self.arguments,
            "paths": paths,
        });
        let command = with_plugin(seat.command(&self.words, &self.root), seat.scratch)?
            .args(["-p".into(), format!("{PACKAGE}.worker")])
            .args(paths)
            .env("SHARDWATCH_PYTEST", settings.to_string())
            .env("PYTEST_XDIST_WORKER", format!("gw{}", seat.slot))
            .env("PYTEST_XDIST_WORKER_COUNT", seat.slots.to_string())
            .env("PYTEST_XDIST_TESTRUNUID", &self.run);
        Ok(Launch {
            command,
            channel: Channel::NamedWithOutput {
                messages: folder.join("events"),
                output: folder.join("output"),
            },
            decoder: Box::new(session),
            events: Events::new(),
        })
    }
}

/// The lane's command or, by default, the Python of the virtual environment that we were installed
/// in.
fn command(lane: &Lane) -> Vec<String> {
    if !lane.command.is_empty() {
        return lane.command.clone();
    }
    let sibling = || {
        let own = std::env::current_exe()
            .ok()
            .filter(|_| std::env::var_os("VIRTUAL_ENV").is_none())?;
        let python = own.with_file_name("python3");
        (own.with_file_name("pytest").exists()
            && own.parent()?.with_file_name("pyvenv.cfg").exists())
        .then(|| python.to_str().map(str::to_owned))?
    };
    vec![
        sibling().unwrap_or("python3".into()),
        "-m".into(),
        "pytest".into(),
    ]
}

/// Has `command` find the plugin, which is written into `scratch` unless it is still there.
pub(crate) fn with_plugin(command: CommandLine, scratch: &Path) -> Result<CommandLine> {
    let package = package_in(scratch);
    if !is_installed(scratch) {
        let written = std::fs::create_dir_all(&package).and_then(|()| {
            MODULES
                .iter()
                .try_for_each(|(name, source)| std::fs::write(package.join(name), source))
        });
        written
            .with_context(|| format!("cannot write the pytest plugin to {}", package.display()))?;
    }
    let folder = package
        .parent()
        .unwrap_or(scratch)
        .to_string_lossy()
        .into_owned();
    let command = command
        .prepend("PYTHONPATH", [folder])
        .context("cannot give pytest its plugin from TMPDIR")?;
    Ok(command
        .env("PYTHONUNBUFFERED", "1")
        .env("SHARDWATCH_RUNNER_PID", std::process::id().to_string()))
}

fn package_in(scratch: &Path) -> PathBuf {
    scratch.join("python").join(PACKAGE)
}

fn is_installed(scratch: &Path) -> bool {
    MODULES
        .iter()
        .all(|(name, _)| package_in(scratch).join(name).exists())
}

/// Patterns to include and to exclude for what a plain `pytest` in the lane's folder would collect.
pub(crate) async fn default_patterns(
    host: &Host,
    lane: &Lane,
) -> Result<(Vec<String>, Vec<String>)> {
    #[derive(Deserialize)]
    struct Settings {
        paths: Vec<String>,
        files: Vec<String>,
        pruned: Vec<String>,
    }
    let line = CommandLine::new(command(lane), &lane.root)
        .args(["-p".into(), format!("{PACKAGE}.describe")]);
    let line = with_plugin(line, host.keepers.scratch()?)?;
    let ran = run_once(&host.keepers, &line, lane.test_timeout, &host.cancelled).await?;
    let answer = ran
        .stdout
        .iter()
        .rev()
        .find_map(|line| serde_json::from_str::<Settings>(line).ok());
    let settings =
        answer.with_context(|| format!("{}: {}", cannot_start(&command(lane)), ran.complaint()))?;
    let mut include = Vec::new();
    let mut exclude = Vec::new();
    for path in settings
        .paths
        .iter()
        .map(|path| discovery::relative(&lane.root, path))
    {
        let below = |pattern: &String| {
            discovery::relative(
                &lane.root,
                &format!("{}/**/{pattern}", globset::escape(&path)),
            )
        };
        if lane.root.join(&path).is_file() {
            include.push(path);
        } else {
            include.extend(settings.files.iter().map(below));
            exclude.extend(
                settings
                    .pruned
                    .iter()
                    .map(|pattern| format!("{}/**", below(pattern))),
            );
        }
    }
    Ok((include, exclude))
}

fn cannot_start(words: &[String]) -> String {
    format!(
        "cannot start pytest (is it installed, and its environment active?) as `{}`",
        words.join(" ")
    )
}
