//! Values by name, in a form that stays small with a million names.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A unit's or a test's name. A short one needs no allocation, and copies of a long one share it.
pub type Name = ecow::EcoString;

/// A map that never changes, sorted by name. Copies share their entries.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<T>(Arc<Vec<(Name, T)>>);

impl<T> Table<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        let position = self.0.binary_search_by(|(key, _)| key.as_str().cmp(name));
        position.ok().map(|position| &self.0[position].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &T)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Of entries with the same name, the last one stays.
    fn from_entries(mut entries: Vec<(Name, T)>) -> Self {
        entries.sort_by(|one, other| one.0.cmp(&other.0));
        entries.dedup_by(|later, kept| {
            let is_repeated = later.0 == kept.0;
            if is_repeated {
                std::mem::swap(later, kept);
            }
            is_repeated
        });
        entries.shrink_to_fit();
        Self(Arc::new(entries))
    }
}

impl<T: Clone> Table<T> {
    /// The entries of all the tables. A later table outranks an earlier one.
    pub fn union<'a>(tables: impl IntoIterator<Item = &'a Self>) -> Self
    where
        T: 'a,
    {
        let tables: Vec<_> = tables
            .into_iter()
            .filter(|table| !table.is_empty())
            .collect();
        match tables[..] {
            [only] => only.clone(),
            _ => tables
                .iter()
                .flat_map(|table| table.0.iter().cloned())
                .collect(),
        }
    }

    /// The entries that have one of `names`, which must all differ.
    pub fn only(&self, names: impl Iterator<Item: AsRef<str>> + Clone) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let found = names.filter_map(|name| {
            let position = self
                .0
                .binary_search_by(|(key, _)| key.as_str().cmp(name.as_ref()));
            position.ok().map(|position| &self.0[position])
        });
        if found.clone().count() == self.len() {
            return self.clone();
        }
        found.cloned().collect()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> FromIterator<(Name, T)> for Table<T> {
    fn from_iter<Entries: IntoIterator<Item = (Name, T)>>(entries: Entries) -> Self {
        Self::from_entries(entries.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Entries(PhantomData))
    }
}

struct Entries<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Table<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Table<T>, Map::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Table::from_entries(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(json: &str) -> Table<u32> {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn the_last_value_of_a_name_stays() {
        let both = Table::union([&table(r#"{"b":1,"a":2,"b":3}"#), &table(r#"{"a":4}"#)]);
        assert_eq!(serde_json::to_string(&both).unwrap(), r#"{"a":4,"b":3}"#);
        assert_eq!(both.only(["b", "c"].iter()), table(r#"{"b":3}"#));
    }
}
