//! Finds and reads `ci-config.toml`.

mod detect;
mod lane;
mod rules;
mod values;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use detect::init;
pub use lane::Lane;
pub(crate) use lane::{Devices, Isolation, Probe, RefusedPolicy, RunnerKind};
pub(crate) use rules::{Classify, Expect, Expected, Rules, When};
use serde::Deserialize;
use toml::Spanned;
pub(crate) use values::Seeds;
pub use values::parse_duration;

use crate::Host;

pub(crate) const FILE: &str = "ci-config.toml";
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    lanes: BTreeMap<String, Spanned<Lane>>,
}

/// Where a lane comes from. Its name and its folder are known before the rest is, which can take
/// long.
pub enum LaneSource {
    Configured(Lane),
    /// There is no configuration. This lane has every default, in the project's folder.
    Project(Lane),
}

impl LaneSource {
    /// The lane called `name`, or the only one, in the configuration at or above `folder`.
    pub fn find(host: &Host, folder: &Path, name: Option<&str>) -> Result<Self> {
        ensure!(
            folder.to_str().is_some(),
            "the current folder {folder:?} is not UTF-8; rename it"
        );
        let Some(path) = find_file(folder) else {
            let lane = choose(vec![Lane::bare(&detect::project_root(folder))], name);
            return Ok(Self::Project(
                lane.with_context(|| format!("there is no {FILE} here or above"))?,
            ));
        };
        let lanes = host.interruptible(
            "reading the configuration",
            Lane::default().lane_timeout,
            move || load(&path),
        )?;
        Ok(Self::Configured(choose(lanes, name)?))
    }

    /// The lane as far as it is known.
    pub fn outline(&self) -> &Lane {
        let (Self::Configured(lane) | Self::Project(lane)) = self;
        lane
    }

    /// Without a configuration, this asks the project's test framework.
    pub fn into_lane(self, host: &Host) -> Result<Lane> {
        match self {
            Self::Configured(lane) => Ok(lane),
            Self::Project(outline) => {
                let text = detect::configuration(host, &outline.root)?;
                choose(parse(&text, &outline.root, FILE)?, None)
            }
        }
    }
}

/// The lane called `name`, or the only one, from the configuration at or above `folder`. Without a
/// configuration, the lane is worked out from the project.
pub fn find_lane(host: &Host, folder: &Path, name: Option<&str>) -> Result<Lane> {
    LaneSource::find(host, folder, name)?.into_lane(host)
}

/// The deadline of a command that needs no lane: the longest `lane-timeout` that is configured, or
/// else the default.
pub fn longest_lane_timeout(folder: &Path) -> Duration {
    let lanes = find_file(folder)
        .filter(|path| path.is_file())
        .and_then(|path| load(&path).ok())
        .unwrap_or_default();
    lanes
        .iter()
        .map(|lane| lane.lane_timeout)
        .max()
        .unwrap_or(Lane::default().lane_timeout)
}

/// The lane of a configuration that has just one.
pub fn only_lane(folder: &Path) -> Result<Option<Lane>> {
    let mut lanes = find_file(folder).map_or(Ok(Vec::new()), |path| load(&path))?;
    Ok(lanes.pop().filter(|_| lanes.is_empty()))
}

fn find_file(folder: &Path) -> Option<PathBuf> {
    folder
        .ancestors()
        .map(|folder| folder.join(FILE))
        .find(|path| path.exists())
}

fn load(path: &Path) -> Result<Vec<Lane>> {
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "{} is larger than the limit of {} MiB",
        path.display(),
        MAX_BYTES >> 20
    );
    parse(
        &text,
        path.parent().unwrap_or(path),
        &path.display().to_string(),
    )
}

fn parse(text: &str, root: &Path, shown: &str) -> Result<Vec<Lane>> {
    let line_of = |span: &Range<usize>| {
        text[..text.floor_char_boundary(span.start)]
            .matches('\n')
            .count()
            + 1
    };
    let located = |span: Range<usize>, message: &str| {
        let line = line_of(&span);
        let source = shardwatch_reports::text::shorten(
            text.lines().nth(line - 1).unwrap_or_default().trim(),
            200,
        );
        // Pasted from a page or a chat, these look just like the plain ones.
        let pasted = source
            .chars()
            .find(|&c| (c.is_whitespace() && !c.is_ascii()) || "\u{200b}“”‘’".contains(c));
        let pasted = pasted.map(|c| {
            format!(
                " (the line has U+{:04X}, which is no plain space or quote)",
                u32::from(c)
            )
        });
        anyhow!(
            "{shown}:{line}: {message}{}\n    {source}",
            pasted.unwrap_or_default()
        )
    };
    let file: File = toml::from_str(text)
        .map_err(|error| located(error.span().unwrap_or(0..0), &with_hint(error.message())))?;
    ensure!(
        !file.lanes.is_empty(),
        "{shown} has no lane; add a [lanes.gpu] table"
    );
    let lanes = file.lanes.into_iter().map(|(name, lane)| {
        let span = lane.span();
        let mut lane = lane.into_inner();
        lane.origin = format!("{shown}:{}", line_of(&span));
        lane.name = name;
        lane.root = root.to_owned();
        lane.check().map_err(|(place, message)| {
            located(
                place.unwrap_or(span),
                &format!("lane {}: {message}", lane.name),
            )
        })?;
        Ok(lane)
    });
    lanes.collect()
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a message that names the
/// nearest.
fn with_hint(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (kind, Some(wrong)) = (message.split(" `").next(), quoted.next()) else {
        return message.into();
    };
    let valid: Vec<_> = quoted.collect();
    match kind {
        Some("unknown field") => format!("unknown key `{wrong}`{}", hint(wrong, &valid)),
        Some("unknown variant") => format!("unknown value `{wrong}`{}", hint(wrong, &valid)),
        _ => message.replace("missing field", "missing key"),
    }
}

/// Names the nearest of `valid` if one is near, and otherwise all of them.
pub(crate) fn hint(wrong: &str, valid: &[&str]) -> String {
    let wrong = shardwatch_reports::text::shorten(wrong, 200).to_lowercase();
    let likeness = |name: &str| {
        let partial = if wrong.len() > 2 && (name.contains(&wrong) || wrong.contains(name)) {
            0.5
        } else {
            0.0
        };
        strsim::normalized_damerau_levenshtein(&wrong, name) + partial
    };
    let nearest = valid
        .iter()
        .map(|name| (likeness(name), name))
        .rev()
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= 0.5 => format!("; did you mean `{name}`?"),
        _ => format!(
            "; the choices are {}",
            shardwatch_reports::text::some_of(valid, 30)
        ),
    }
}

fn choose(mut lanes: Vec<Lane>, name: Option<&str>) -> Result<Lane> {
    let names: Vec<_> = lanes.iter().map(|lane| lane.name.as_str()).collect();
    let index = match name {
        Some(name) => names
            .iter()
            .position(|known| *known == name)
            .with_context(|| format!("no lane `{name}`{}", hint(name, &names)))?,
        None if names.len() == 1 => 0,
        None => bail!(
            "{FILE} has several lanes; choose one with --lane: {}",
            names.join(", ")
        ),
    };
    Ok(lanes.swap_remove(index))
}
