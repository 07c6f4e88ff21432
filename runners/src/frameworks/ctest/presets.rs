//! Reads what a test preset says about running tests. ctest itself applies its filters.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;
use serde_json::{Map, Value};
use shardwatch_watchdog::Spec;

use crate::paths::files;

/// Presets and variables that refer to each other more deeply than this do so in a circle.
const DEEPEST: usize = 64;

type Fields = Map<String, Value>;

#[derive(Default)]
pub(super) struct Preset {
    pub build_folder: Option<Utf8PathBuf>,
    pub configuration: Option<String>,
    /// A variable with no value is to be unset.
    pub env: BTreeMap<String, Option<String>>,
    /// Its other settings, as ctest's options.
    pub options: Vec<String>,
}

/// `outside` has the environment that ctest would be started with.
pub(super) fn read(
    source: &Utf8Path,
    file: Option<String>,
    name: &str,
    outside: &Spec,
) -> Result<Preset> {
    let mut macros = Macros {
        source,
        preset: name,
        generator: "",
        env: &Fields::new(),
        outside,
    };
    let mut all = AllPresets::default();
    let usual = ["CMakePresets.json", "CMakeUserPresets.json"]
        .map(String::from)
        .into();
    for path in file
        .map_or(usual, |file| vec![file])
        .iter()
        .map(|name| source.join(name))
    {
        if path.is_file() {
            all.load(&path, &macros)?;
        }
    }
    let test = all.with_parents("testPresets", name, 0)?;
    let configure_name = test
        .get("configurePreset")
        .and_then(Value::as_str)
        .context("it has no configurePreset")?;
    let configure = all.with_parents("configurePresets", configure_name, 0)?;
    let variables = |preset: &Value| {
        preset["environment"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    };
    let mut env = Fields::new();
    if test["inheritConfigureEnvironment"] != false {
        env = variables(&configure);
    }
    env.extend(variables(&test));
    macros.generator = configure["generator"].as_str().unwrap_or_default();
    let configure_macros = Macros {
        preset: configure_name,
        env: &variables(&configure),
        ..macros
    };
    let macros = Macros {
        env: &env,
        ..macros
    };
    let mut preset = Preset {
        build_folder: configure_macros
            .text(&configure["binaryDir"])?
            .map(Utf8PathBuf::from),
        configuration: macros.text(&test["configuration"])?,
        options: options(&test, &macros)?,
        env: BTreeMap::new(),
    };
    for (name, value) in &env {
        preset.env.insert(name.clone(), macros.text(value)?);
    }
    Ok(preset)
}

fn options(test: &Value, macros: &Macros<'_>) -> Result<Vec<String>> {
    let execution = &test["execution"];
    let mut options = Vec::new();
    for (value, option) in [
        (&execution["jobs"], "--parallel"),
        (&execution["timeout"], "--timeout"),
        (&execution["resourceSpecFile"], "--resource-spec-file"),
        (&execution["testLoad"], "--test-load"),
        (&test["output"]["outputJUnitFile"], "--output-junit"),
        (&test["output"]["outputLogFile"], "--output-log"),
    ] {
        options.extend(macros.text(value)?.map(|text| format!("{option}={text}")));
    }
    for (value, option) in [
        (&execution["stopOnFailure"], "--stop-on-failure"),
        (&execution["scheduleRandom"], "--schedule-random"),
        (&test["output"]["quiet"], "--quiet"),
    ] {
        if *value == true {
            options.push(option.into());
        }
    }
    if let Some(mode) = execution["repeat"]["mode"].as_str() {
        options.push(format!("--repeat={mode}:{}", execution["repeat"]["count"]));
    }
    Ok(options)
}

/// By their list and their name.
#[derive(Default)]
struct AllPresets {
    presets: BTreeMap<(&'static str, String), Value>,
    files: HashSet<Utf8PathBuf>,
}

impl AllPresets {
    fn load(&mut self, path: &Utf8Path, macros: &Macros<'_>) -> Result<()> {
        let path = files::clean(path);
        if !self.files.insert(path.clone()) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(&path);
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let quoted_folder = Value::from(folder.as_str()).to_string();
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("${fileDir}", &quoted_folder[1..quoted_folder.len() - 1]);
        let file: Value =
            serde_json::from_str(&text).with_context(|| format!("cannot read {path}"))?;
        for list in ["configurePresets", "testPresets"] {
            for preset in file[list].as_array().into_iter().flatten() {
                let name = preset["name"].as_str().unwrap_or_default();
                self.presets.insert((list, name.into()), preset.clone());
            }
        }
        for included in file["include"].as_array().into_iter().flatten() {
            self.load(
                &folder.join(macros.text(included)?.unwrap_or_default()),
                macros,
            )?;
        }
        Ok(())
    }

    fn with_parents(&self, list: &'static str, name: &str, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST, "`{name}` inherits from itself");
        let mut preset = self
            .presets
            .get(&(list, name.into()))
            .with_context(|| format!("there is no `{name}` among the {list}"))?
            .clone();
        let parents = match preset["inherits"].clone() {
            Value::Array(parents) => parents,
            one => vec![one],
        };
        for parent in parents.iter().filter_map(Value::as_str) {
            fill_in(&mut preset, self.with_parents(list, parent, depth + 1)?);
        }
        Ok(preset)
    }
}

/// Gives `own` the fields that it lacks.
fn fill_in(own: &mut Value, inherited: Value) {
    let (Value::Object(own), Value::Object(inherited)) = (own, inherited) else {
        return;
    };
    for (key, value) in inherited {
        match own.get_mut(&key) {
            Some(own) => fill_in(own, value),
            None => {
                own.insert(key, value);
            }
        }
    }
}

/// What `${…}`, `$env{…}` and `$penv{…}` stand for in one preset.
#[derive(Clone, Copy)]
struct Macros<'a> {
    source: &'a Utf8Path,
    preset: &'a str,
    generator: &'a str,
    env: &'a Fields,
    outside: &'a Spec,
}

impl Macros<'_> {
    /// `None` for a field that is missing or null.
    fn text(&self, value: &Value) -> Result<Option<String>> {
        match value {
            Value::Null => Ok(None),
            Value::String(text) => self.expand(text, 0).map(Some),
            other => Ok(Some(other.to_string())),
        }
    }

    fn expand(&self, text: &str, depth: usize) -> Result<String> {
        static MACRO: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$(|env|penv)\{([^}]*)\}").expect("a fixed pattern"));
        ensure!(depth < DEEPEST, "`{text}` refers to itself");
        let mut expanded = String::new();
        let mut done = 0;
        for found in MACRO.captures_iter(text) {
            let (_, [space, name]) = found.extract();
            expanded += &text[done..found.get_match().start()];
            expanded += &match (space, self.env.get(name).and_then(Value::as_str)) {
                ("", _) => self
                    .built_in(name)
                    .with_context(|| format!("${{{name}}} is not known"))?
                    .into(),
                ("env", Some(value)) => self.expand(value, depth + 1)?,
                _ => self.outside.lookup(name).unwrap_or_default(),
            };
            done = found.get_match().end();
        }
        Ok(expanded + &text[done..])
    }

    fn built_in(&self, name: &str) -> Option<&str> {
        Some(match name {
            "sourceDir" => self.source.as_str(),
            "sourceParentDir" => self.source.parent()?.as_str(),
            "sourceDirName" => self.source.file_name()?,
            "presetName" => self.preset,
            "generator" => self.generator,
            "hostSystemName" => "Linux",
            "dollar" => "$",
            "pathListSep" => ":",
            _ => return None,
        })
    }
}
