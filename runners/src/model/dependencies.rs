//! How a unit is tied to other units, and what it must have to itself while it runs.

use std::collections::BTreeMap;

use super::ids::UnitId;

/// What a framework knows of a unit before it runs.
#[derive(Debug, Default)]
pub struct Dependencies {
    /// For the lane's overrides.
    pub markers: Vec<String>,
    /// Nothing may run beside it.
    pub is_serial: bool,
    pub claims: Vec<Claim>,
    /// It starts only when these are done, as far as they are in the run.
    pub after: Vec<UnitId>,
    /// Those of them without whose success it does not run.
    pub prerequisites: Vec<UnitId>,
    /// A run that has it must have these too.
    pub brings: Vec<UnitId>,
    /// It may leave processes behind for other units.
    pub starts_services: bool,
}

/// So much of a resource, all from one of its places.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub resource: Resource,
    pub amount: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// There is one of it.
    Lock(String),
    /// There are as many as the run has jobs.
    Processors,
    /// It is in one of the `Pools`, or else on the lane's devices.
    Pooled(String),
}

/// By the name of a resource: the places that have it.
pub type Pools = BTreeMap<String, Vec<Place>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub id: String,
    pub amount: usize,
}

impl Dependencies {
    /// Whether it has several claims on one pool, and so may need several devices.
    pub fn claims_a_pool_twice(&self) -> bool {
        let pooled = |claim: &&Claim| matches!(claim.resource, Resource::Pooled(_));
        let mut seen = std::collections::HashSet::new();
        self.claims
            .iter()
            .filter(pooled)
            .any(|claim| !seen.insert(&claim.resource))
    }
}
