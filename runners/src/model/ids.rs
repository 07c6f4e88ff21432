//! The names of units and tests. They are cheap to copy, and plain text in the journal.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Deref;

use camino::Utf8Path;
use serde::Serialize;
use shardwatch_reports::Name;
use shardwatch_reports::record::{unit_path, unit_variant};

macro_rules! text_id {
    ($(#[$comment:meta])* $name:ident) => {
        $(#[$comment])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Name);

        impl From<&$name> for Name {
            fn from(id: &$name) -> Self {
                id.0.clone()
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0.to_string()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_id! {
    /// What is sharded and watched as one: a test file, an executable, a cargo target or a seed.
    UnitId
}

text_id! {
    /// A test's name within its unit.
    TestName
}

impl UnitId {
    pub fn of_seed(seed: u64) -> Self {
        format!("seed={seed}").into()
    }

    /// One of several units that are built from the same `path`.
    pub(crate) fn with_variant(path: &str, variant: &str) -> Self {
        unit_variant(path, variant).into()
    }

    /// The unit's file, relative to the lane's folder.
    pub fn path(&self) -> &Utf8Path {
        Utf8Path::new(unit_path(self))
    }

    pub fn has_variant(&self) -> bool {
        self.path().as_str().len() < self.len()
    }

    pub(crate) fn seed(&self) -> &str {
        self.trim_start_matches("seed=")
    }

    /// The unit as an argument that no program takes for an option.
    pub(crate) fn as_argument(&self) -> String {
        if self.starts_with(['-', '@']) {
            format!("./{self}")
        } else {
            self.to_string()
        }
    }
}

impl TestName {
    /// The name without its parameters, whose ids may differ between processes.
    pub fn function(&self) -> &str {
        self.split('[').next().unwrap_or(self)
    }

    /// Whether this is the test that a person means by `typed`, or one in that class or function.
    pub fn is_covered_by(&self, typed: &str) -> bool {
        self.strip_prefix(typed)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with("::") || rest.starts_with('['))
    }

    /// Without the number that tells it from another test of the same name.
    pub fn unnumbered(&self) -> &str {
        match self.rsplit_once(" #") {
            Some((name, number)) if number.parse::<usize>().is_ok() => name,
            _ => self,
        }
    }

    /// Numbers repeated names, so that each test has an id of its own.
    pub(crate) fn distinct(names: Vec<String>) -> Vec<Self> {
        let mut seen = HashSet::with_capacity(names.len());
        let mut copies: HashMap<Self, usize> = HashMap::new();
        let unique = |name: String| {
            let original = Self::from(name);
            let mut name = original.clone();
            while !seen.insert(name.clone()) {
                let copy = copies.entry(original.clone()).or_insert(1);
                *copy += 1;
                name = format!("{original} #{copy}").into();
            }
            name
        };
        names.into_iter().map(unique).collect()
    }
}

/// What, within a unit, a request or a result is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Test(TestName),
    /// A unit that is its own single test, such as a command.
    WholeUnit,
    /// What happens outside any test, such as an import or a process's exit.
    Outside,
}

impl Subject {
    pub fn name(&self) -> Option<&TestName> {
        match self {
            Self::Test(name) => Some(name),
            Self::WholeUnit | Self::Outside => None,
        }
    }

    pub fn is_test(&self) -> bool {
        *self != Self::Outside
    }
}
