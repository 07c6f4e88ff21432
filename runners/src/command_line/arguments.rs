//! Tells the arguments that choose tests from those that do not, so that `merge` can compare
//! shards.

use std::collections::{BTreeMap, VecDeque};

/// What is known of a framework's options.
pub(crate) struct Options {
    /// Options whose value chooses tests.
    pub selecting: &'static [&'static str],
    /// Options that choose nothing, by how they start, and whether the next word may be their
    /// value.
    pub harmless: &'static [(&'static str, bool)],
    /// Options that may choose tests and take no value, so that the word after them is one of its
    /// own.
    pub switches: &'static [&'static str],
    /// Whether a word that is no option is a name filter.
    pub has_name_filters: bool,
}

impl Options {
    /// For a program of which nothing is known.
    pub(crate) const UNKNOWN: Self = Self {
        selecting: &[],
        harmless: &[],
        switches: &[],
        has_name_filters: false,
    };

    /// Sorted phrases that are equal for two lines if they choose the same tests, as far as can be
    /// told.
    ///
    /// An unknown option counts by its name and not its value. Lines from one template, such as
    /// `--report=shard-2`, then agree, and a line to which somebody added `--quick` does not.
    pub(crate) fn selection(&self, words: &[String]) -> Vec<String> {
        let mut phrases = Vec::new();
        // The order of one option's values is kept, since often only the last counts.
        let mut selecting: BTreeMap<String, String> = BTreeMap::new();
        let mut words = words.iter().cloned().collect::<VecDeque<_>>();
        while let Some(word) = words.pop_front() {
            let Some((name, attached)) = split_option(&word) else {
                phrases.push(if self.has_name_filters {
                    word
                } else {
                    "an argument".into()
                });
                continue;
            };
            let harmless = self
                .harmless
                .iter()
                .find(|(start, _)| name.starts_with(start));
            let takes_value = !self.switches.contains(&name)
                && harmless.is_none_or(|(_, takes_value)| *takes_value);
            let mut value = attached.map(str::to_owned);
            if takes_value && value.is_none() {
                value = words.pop_front_if(|next| split_option(next).is_none());
            } else if let Some(letters) =
                attached.filter(|_| !takes_value && !name.starts_with("--"))
            {
                // In `-vk slow`, what follows the first letter is another option.
                words.push_front(format!("-{letters}"));
            }
            if self.selecting.contains(&name) {
                *selecting.entry(name.to_owned()).or_default() +=
                    &format!(" {}", value.unwrap_or_default());
            } else if harmless.is_none() {
                phrases.push(name.to_owned());
            }
        }
        phrases.extend(selecting.into_iter().map(|(name, values)| name + &values));
        phrases.sort();
        phrases.dedup();
        phrases
    }
}

/// An option's name, and the value that is attached to it as in `--name=value` or `-kvalue`.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return Some(
            word.split_once('=')
                .map_or((word, None), |(name, value)| (name, Some(value))),
        );
    }
    let request = word.strip_prefix('-')?.chars().next()?;
    let (name, rest) = word.split_at(1 + request.len_utf8());
    Some((
        name,
        Some(rest.trim_start_matches('=')).filter(|rest| !rest.is_empty()),
    ))
}
