//! Writes a starting configuration.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::record::test_id;
use shardwatch_runners::{Framework, Isolation, Reading};
use shardwatch_watchdog::Host;

use super::{detect, line};
use crate::lane::config::{self, FILE};

pub struct Written {
    pub path: Utf8PathBuf,
    /// The ids of single tests that the line names. A lane has whole files.
    pub tests: Vec<String>,
    /// The names of the line's variables that are secret, and so were left out.
    pub secrets: Vec<String>,
}

/// Writes down the lane that `run` would use for `words` in `folder` or, with no words, the one
/// that `ci` would use there.
pub fn init(host: &Host, folder: &Utf8Path, words: Vec<String>) -> Result<Written> {
    let root = if words.is_empty() {
        detect::project_root(folder)
    } else {
        folder
    };
    if let Some(path) = config::find_file(folder)
        && [Some(root), Some(folder)].contains(&path.parent())
    {
        bail!("{path} already exists; it was left as it is");
    }
    let mut outline = config::default_lane(root);
    let mut tests = Vec::new();
    let mut secrets = Vec::new();
    let text = if words.is_empty() {
        detect::configuration(host, &outline)?
    } else {
        line::attach(host, &mut outline, folder, words, false);
        let (framework, mut reading) = line::read(host, &outline)?;
        // The file will be committed. A lane's processes get our own variables in any case.
        let is_secret = |value: &str| host.secrets.mark_variables(value) != value;
        let left_out = reading
            .line
            .variables
            .extract_if(.., |(_, value)| is_secret(value));
        secrets.extend(left_out.map(|(name, _)| name));
        for (unit, names) in &reading.line.tests {
            tests.extend(names.iter().map(|name| test_id(unit, Some(name))));
        }
        configuration_of_line(framework, reading)?
    };
    let path = root.join(FILE);
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot create {path}"))?;
    Ok(Written {
        path,
        tests,
        secrets,
    })
}

fn configuration_of_line(framework: &dyn Framework, reading: Reading) -> Result<String> {
    ensure!(
        reading.line.single_unit.is_none(),
        "no runner knows that line, so it has no files or tests to write down; `run` takes it as one test"
    );
    let mut detected = reading.detected;
    // A command that names no file chooses its tests itself, and so also those added later.
    if reading.line.typed.is_empty() && framework.is_project(&reading.line.folder) {
        detected.include.clear();
        detected.exclude = None;
    }
    let mut keys = detect::lane_keys(framework.name(), detected);
    if !reading.line.variables.is_empty() {
        let variables = reading.line.variables.into_iter();
        let variables = variables.map(|(name, value)| (name, value.into()));
        keys += &format!("env = {}\n", toml::Value::Table(variables.collect()));
    }
    if framework.has_warm_workers() {
        keys += "collect = \"lane\"          # as the line does, import every file before any test runs\n";
    }
    if reading.isolation == Some(Isolation::Test) {
        keys += "isolation = \"test\"\n";
    }
    if let Some(retries) = reading.retries {
        keys += &format!("retries = {retries}\n");
    }
    match reading.workers {
        Some(workers) => {
            if !workers.is_automatic {
                keys += &format!("jobs = {}\n", workers.count);
            }
            keys += &format!("split-files = {}\n", workers.share_files);
        }
        None => {
            keys += "xdist = false             # the line has no -n, so one plain process runs at a time\n"
        }
    }
    Ok(detect::from_template(&keys))
}
