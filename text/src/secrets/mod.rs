//! Keeps secrets out of all that is printed or written.
//!
//! A CI host masks its own log, and not the reports that a job uploads.

mod finder;
pub(crate) mod marks;
mod names;
mod streams;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::finder::Finder;
use self::marks::Piece;
pub use self::streams::{MaskRequests, MaskedStream};

/// The secrets that an invocation has come to know. Its copies share them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    /// Each secret, with the variable that it was first seen in.
    values: BTreeMap<String, Option<String>>,
    /// The variables that are secret whatever they are called.
    named: BTreeSet<String>,
    /// Made when it is next needed.
    finder: Option<Finder>,
    /// The variables whose values could not be put back.
    unset: BTreeSet<String>,
}

impl Secrets {
    /// Those among our own variables.
    pub fn of_environment() -> Self {
        let secrets = Self::default();
        secrets.learn_environment();
        secrets
    }

    /// Makes the variables with these `names` secret.
    pub fn add_names(&self, names: &[String]) {
        self.known().named.extend(names.iter().cloned());
        self.learn_environment();
    }

    fn learn_environment(&self) {
        for (name, value) in std::env::vars_os() {
            self.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
    }

    /// Takes note of a variable's value, if that is a secret.
    pub fn learn_variable(&self, name: &str, value: &str) {
        let mut known = self.known();
        // A variable such as `GOOGLE_APPLICATION_CREDENTIALS` only says where a secret is.
        let is_a_path = || Path::new(value).is_absolute() && Path::new(value).exists();
        let password = names::password_in_url(value);
        let looks_secret = names::looks_secret(name, value) && !is_a_path();
        if known.named.contains(name) || looks_secret || password.is_some() {
            known.add(value, Some(name));
        }
        if let Some(password) = password {
            known.add(password, None);
        }
    }

    /// Takes note of the secrets that a command line sets.
    pub fn learn_words(&self, words: &[String]) {
        for (name, value) in words.iter().flat_map(|word| names::assignments(word)) {
            self.learn_variable(name, value);
        }
    }

    fn learn_nameless(&self, value: &str) {
        self.known().add(value, None);
    }

    /// `text` with no secret in it, and no large part of one.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    pub fn mask_bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let Known { values, finder, .. } = &mut *self.known();
        if values.is_empty() || text.is_empty() {
            return text.into();
        }
        let finder = finder.get_or_insert_with(|| Finder::new(values.keys().map(String::as_str)));
        let finds = finder.find(text);
        if finds.is_empty() {
            return text.into();
        }
        let mut masked = Vec::with_capacity(text.len());
        let mut copied = 0;
        for find in finds {
            masked.extend(&text[copied..find.start]);
            copied = find.end;
            match values.get(&*String::from_utf8_lossy(&text[find])) {
                Some(Some(name)) => masked.extend(marks::of_variable(name).bytes()),
                _ => masked.extend(marks::NAMELESS.bytes()),
            }
        }
        masked.extend(&text[copied..]);
        masked.into()
    }

    /// `word` with a mark for each whole secret, so that `restore` gives a variable's value back.
    /// This is for words that are used again: a command line's, and a test's parameters.
    pub fn mark_variables(&self, word: &str) -> String {
        let known = self.known();
        let mut found: Vec<_> = known
            .values
            .iter()
            .filter(|(value, _)| word.contains(*value))
            .collect();
        found.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        let mut marked = word.to_owned();
        for (value, name) in found {
            let mark = name
                .as_deref()
                .map_or(marks::NAMELESS.into(), marks::of_variable);
            let mark_piece = |piece| match piece {
                Piece::Text(text) => text.replace(value, &mark),
                Piece::Variable(name) => marks::of_variable(name),
            };
            marked = marks::pieces(&marked).into_iter().map(mark_piece).collect();
        }
        marked
    }

    /// As `mark_variables`, for each of a command line's words.
    pub fn mark_words(&self, words: &[String]) -> Vec<String> {
        self.learn_words(words);
        words.iter().map(|word| self.mark_variables(word)).collect()
    }

    /// As `mark_variables`, for the parameters in a test's id.
    pub fn mark_parameters(&self, id: &str) -> String {
        match id.split_once('[') {
            Some((test, parameters)) => format!("{test}[{}", self.mark_variables(parameters)),
            None => id.into(),
        }
    }

    /// Marked `words` with the values that their variables have here.
    pub fn restore(&self, words: &[String]) -> Vec<String> {
        let restore_piece = |piece| match piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Variable(name) => self.value_of(name),
        };
        let restore_word = |word| marks::pieces(word).into_iter().map(restore_piece).collect();
        words.iter().map(String::as_str).map(restore_word).collect()
    }

    fn value_of(&self, name: &str) -> String {
        let value = std::env::var(name).unwrap_or_default();
        let mut known = self.known();
        known.add(&value, Some(name));
        if value.is_empty() {
            known.unset.insert(name.into());
        }
        value
    }

    /// The variables that `restore` has found no value for since the last call.
    pub fn take_unset(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.known().unset)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn as_python_escapes_it(character: char) -> String {
    match u32::from(character) {
        _ if "\\\t\n\r".contains(character) => character.escape_default().collect(),
        0x20..0x7f => character.into(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}

impl Known {
    fn add(&mut self, value: &str, name: Option<&str>) {
        let value = value.trim();
        if value.is_empty() || self.values.contains_key(value) {
            return;
        }
        let as_in_json = value.replace('\\', r"\\").replace('"', r#"\""#);
        let as_in_python = value.chars().map(as_python_escapes_it).collect();
        for form in [value.into(), as_in_json, as_in_python] {
            self.values.entry(form).or_insert(name.map(Into::into));
        }
        self.finder = None;
    }
}
