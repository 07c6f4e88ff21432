//! Reads single values in the forms that people type them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use shardwatch_watchdog::{Signal, parse_signal};
use toml::Value;

pub(crate) const MAX_JOBS: usize = 1024;
pub const MAX_RETRIES: usize = 1000;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_SEEDS: u64 = 1_000_000;

/// How many workers run at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Jobs {
    Count(usize),
    /// As many as fit their devices' memory.
    Auto,
}

impl std::str::FromStr for Jobs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(count @ 1..=MAX_JOBS) => Ok(Self::Count(count)),
            _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(format!(
                "`{text}` is not a whole number from 1 to {MAX_JOBS}, or \"auto\""
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Jobs {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parsed(from, str::parse)
    }
}

/// Reads `90`, `1.5s`, `90s` or `1m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = any_duration(text)?;
    if duration.is_zero() {
        Err(format!(
            "`{text}` leaves no time; every wait needs a limit above zero"
        ))
    } else {
        Ok(duration)
    }
}

fn any_duration(text: &str) -> Result<Duration, String> {
    let bad = |cause: &dyn std::fmt::Display| {
        format!("`{text}` is not a duration such as \"90s\" or \"1m 30s\": {cause}")
    };
    // humantime reads `5M` as five months.
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(bad(&"write `m` for minutes"));
    }
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| bad(&error))?,
        Err(_) => humantime::parse_duration(text.trim().to_lowercase().as_str())
            .map_err(|error| bad(&error))?,
    };
    if duration > MAX_DURATION {
        Err(format!("`{text}` is longer than the limit of a year"))
    } else {
        Ok(duration)
    }
}

/// A string, number or boolean as text.
fn scalar<E: Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) if text.contains('\0') => {
            Err(E::custom("a value cannot contain a NUL character"))
        }
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Table(_) => Err(E::custom(format!(
            "expected one value, found {}",
            value.type_str()
        ))),
        other => Ok(other.to_string()),
    }
}

fn parsed<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    parse(&scalar::<D::Error>(Value::deserialize(from)?)?).map_err(Error::custom)
}

pub(super) fn duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    from: D,
) -> Result<T, D::Error> {
    parsed(from, parse_duration).map(T::from)
}

pub(super) fn duration_or_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parsed(from, any_duration)
}

/// How many times as long as usual.
pub(super) fn factor<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    let whole = value.as_integer().map(|factor| factor as f64);
    match whole.or(value.as_float()) {
        Some(factor) if factor > 1.0 && factor <= 1e6 => Ok(Some(factor)),
        _ => Err(Error::custom(format!(
            "{value} is no factor; write a plain number above 1 and up to 1000000, such as 10"
        ))),
    }
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parsed(from, |text| {
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() >= 1_000_000 => Ok(Some(size.as_u64())),
            Ok(size) => Err(format!(
                "`{text}` is only {size}; give a unit, as in \"8GiB\""
            )),
            Err(_) => Err(format!(
                "`{text}` is not a size such as \"8GiB\" or \"500MB\""
            )),
        }
    })
}

/// A whole number within `LEAST..=MOST`.
pub(super) fn count<
    'de,
    D: Deserializer<'de>,
    T: From<usize>,
    const LEAST: usize,
    const MOST: usize,
>(
    from: D,
) -> Result<T, D::Error> {
    parsed(from, |text| match text.trim().parse() {
        Ok(count) if (LEAST..=MOST).contains(&count) => Ok(T::from(count)),
        _ => Err(format!(
            "`{text}` is not a whole number from {LEAST} to {MOST}"
        )),
    })
}

pub(super) fn signal<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Signal>, D::Error> {
    parsed(from, |text| {
        parse_signal(text).map(Some).ok_or(format!(
            "`{text}` is not a signal such as \"SIGSEGV\" or \"STATUS_ACCESS_VIOLATION\""
        ))
    })
}

/// Splits a line as `sh` would. On Windows a backslash belongs to a path, unless it is before a
/// quotation mark.
fn split_words(line: &str) -> Option<Vec<String>> {
    if !cfg!(windows) {
        return shlex::split(line);
    }
    // No word of a command can hold a NUL, so it can stand in.
    let hidden = line.replace('\\', "\0").replace("\0\"", "\\\"");
    let words = shlex::split(&hidden)?;
    Some(words.iter().map(|word| word.replace('\0', "\\")).collect())
}

/// A list, or one value that stands for a list of one.
pub(super) fn list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Array(values) => values.into_iter().map(scalar).collect(),
        one => Ok(vec![scalar::<D::Error>(one)?]),
    }
}

/// A list of words, or one string that is split as a shell would split it.
pub(super) fn command<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let words = match Value::deserialize(from)? {
        Value::Array(values) => values
            .into_iter()
            .map(scalar)
            .collect::<Result<_, D::Error>>()?,
        one => {
            let words = split_words(&scalar::<D::Error>(one)?)
                .ok_or(Error::custom("the command has an unclosed quote"))?;
            if words
                .iter()
                .any(|word| matches!(word.as_str(), "|" | "||" | "&&" | ";" | ">" | "<" | "2>&1"))
            {
                return Err(Error::custom(
                    "the command is not run by a shell; write [\"sh\", \"-c\", \"…\"] for that",
                ));
            }
            words
        }
    };
    if words.first().is_none_or(String::is_empty) {
        Err(Error::custom("the command is empty"))
    } else {
        Ok(words)
    }
}

pub(super) fn env<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    let entries = BTreeMap::<String, Value>::deserialize(from)?
        .into_iter()
        .map(|(name, value)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(Error::custom(format!(
                    "`{name}` cannot be the name of an environment variable"
                )));
            }
            Ok((name, scalar::<D::Error>(value)?))
        });
    entries.collect()
}

/// `"0..200"` or `"0..=199"`.
#[derive(Clone, Debug)]
pub(super) struct Seeds(pub std::ops::RangeInclusive<u64>);

impl<'de> Deserialize<'de> for Seeds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parsed(from, |text| {
            let number = |part: &str| part.trim().replace('_', "").parse::<u64>().ok();
            let bounds =
                text.split_once("..")
                    .and_then(|(first, end)| match end.strip_prefix('=') {
                        Some(last) => Some((number(first)?, Some(number(last)?))),
                        None => Some((number(first)?, number(end)?.checked_sub(1))),
                    });
            match bounds.ok_or(format!(
                "`{text}` is not a range of seeds such as \"0..200\""
            ))? {
                (first, Some(last)) if first <= last && last - first < MAX_SEEDS => {
                    Ok(Self(first..=last))
                }
                (first, Some(last)) if first <= last => Err(format!(
                    "`{text}` is more than the limit of {MAX_SEEDS} seeds"
                )),
                _ => Err(format!("`{text}` holds no seed")),
            }
        })
    }
}
