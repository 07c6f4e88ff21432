//! Finds and reads `ci-config.toml`, with errors that name the line at fault.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use shardwatch_reports::text;
use toml::Spanned;

use super::hint::hint;
use super::lane::Lane;
use super::raw::{Purpose, RawLane};
use super::text_file::read_text;

pub(crate) const FILE: &str = "ci-config.toml";
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawFile {
    #[serde(default)]
    lanes: BTreeMap<String, Spanned<RawLane>>,
}

/// The configuration at or above `folder`.
pub(crate) fn find_file(folder: &Utf8Path) -> Option<Utf8PathBuf> {
    folder
        .ancestors()
        .map(|folder| folder.join(FILE))
        .find(|path| path.exists())
}

pub(crate) fn load(path: &Utf8Path, purpose: Purpose) -> Result<Vec<Lane>> {
    let text = read_text(path, MAX_BYTES)?;
    parse_for(purpose, &text, path.parent().unwrap_or(path), path.as_str())
}

/// The lanes in `text`, whose paths are relative to `root`. `file` is its name in messages.
#[cfg(test)]
pub(crate) fn parse(text: &str, root: &Utf8Path, file: &str) -> Result<Vec<Lane>> {
    parse_for(Purpose::RunLane, text, root, file)
}

fn parse_for(purpose: Purpose, text: &str, root: &Utf8Path, file: &str) -> Result<Vec<Lane>> {
    let source = Source { text, file };
    let raw: RawFile = toml::from_str(text).map_err(|error| {
        source.error_at(error.span().unwrap_or(0..0), &with_hint(error.message()))
    })?;
    ensure!(
        !raw.lanes.is_empty(),
        "{file} has no lane; add a [lanes.gpu] table"
    );
    let mut lanes = Vec::new();
    for (name, raw_lane) in raw.lanes {
        let span = raw_lane.span();
        let origin = format!("{file}:{}: lane {name}", source.line_of(&span));
        match raw_lane.into_inner().resolve(&name, root, origin, purpose) {
            Ok(lane) => lanes.push(lane),
            Err(mistake) => {
                let message = format!("lane {name}: {}", mistake.message);
                return Err(source.error_at(mistake.span.unwrap_or(span), &message));
            }
        }
    }
    Ok(lanes)
}

/// The lane called `name`, or the only one.
pub(crate) fn choose(mut lanes: Vec<Lane>, name: Option<&str>) -> Result<Lane> {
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

/// A configuration's text, for pointing into.
struct Source<'a> {
    text: &'a str,
    file: &'a str,
}

impl Source<'_> {
    fn line_of(&self, span: &Range<usize>) -> usize {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        before.matches('\n').count() + 1
    }

    fn error_at(&self, span: Range<usize>, message: &str) -> Error {
        let number = self.line_of(&span);
        let line = text::shorten(
            self.text.lines().nth(number - 1).unwrap_or_default().trim(),
            200,
        );
        // Pasted from a page or a chat, these look just like the plain ones.
        let is_pasted =
            |c: &char| (c.is_whitespace() && !c.is_ascii()) || "\u{200b}“”‘’".contains(*c);
        let remark = match line.chars().find(is_pasted).map(u32::from) {
            Some(code) => format!(" (the line has U+{code:04X}, which is no plain space or quote)"),
            None if message.contains("escape") || message.contains("unicode") => {
                " (separate folders with /, or put a text that has \\ in single quotes)".into()
            }
            None => String::new(),
        };
        anyhow!("{}:{number}: {message}{remark}\n    {line}", self.file)
    }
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
