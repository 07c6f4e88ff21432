//! Hands out what units claim while they run: locks, processors, and shares of pools or devices.

use std::cmp::Reverse;

use shardwatch_runners::{Claim, Place, Pools, Resource};

use crate::protocol::SlotId;

pub(crate) struct Resources {
    pools: Option<Pools>,
    processors: usize,
    /// What a device has of a resource, unless a pool says so.
    slots_per_device: usize,
    /// The ids of all the lane's devices.
    devices: Vec<String>,
    taken: Vec<(SlotId, Resource, Place)>,
}

/// For each claim: what it gets, unless there is no such resource.
pub(crate) type Grants = Vec<Option<Place>>;

impl Resources {
    pub(crate) fn new(
        pools: Option<Pools>,
        processors: usize,
        slots_per_device: usize,
        devices: &[String],
    ) -> Self {
        Self {
            pools,
            processors,
            slots_per_device,
            devices: devices.to_vec(),
            taken: Vec::new(),
        }
    }

    pub(crate) fn set_pools(&mut self, pools: Pools) {
        self.pools = Some(pools);
    }

    /// Whether the claims could be met later, and not now. `visible` are the devices that the unit
    /// would see.
    pub(crate) fn must_wait(&self, claims: &[Claim], visible: &[&str]) -> bool {
        !self.taken.is_empty()
            && self.fit(claims, visible, &self.taken).is_none()
            && self.fit(claims, visible, &[]).is_some()
    }

    /// `None` if the claims cannot be met.
    pub(crate) fn take(
        &mut self,
        slot: SlotId,
        claims: &[Claim],
        visible: &[&str],
    ) -> Option<Grants> {
        let grants = self.fit(claims, visible, &self.taken)?;
        for (claim, place) in claims.iter().zip(&grants) {
            self.taken.extend(
                place
                    .clone()
                    .map(|place| (slot, claim.resource.clone(), place)),
            );
        }
        Some(grants)
    }

    pub(crate) fn release(&mut self, slot: SlotId) {
        self.taken.retain(|(holder, ..)| *holder != slot);
    }

    /// Spreads the claims over the emptiest places or, if that fails, packs them tightly.
    fn fit(
        &self,
        claims: &[Claim],
        visible: &[&str],
        taken: &[(SlotId, Resource, Place)],
    ) -> Option<Grants> {
        let spread: fn(usize) -> usize = |left| usize::MAX - left;
        let packed: fn(usize) -> usize = |left| left;
        [spread, packed]
            .into_iter()
            .find_map(|cost| self.fit_by(cost, claims, visible, taken))
    }

    /// `cost` ranks a place by what it has left.
    fn fit_by(
        &self,
        cost: fn(usize) -> usize,
        claims: &[Claim],
        visible: &[&str],
        taken: &[(SlotId, Resource, Place)],
    ) -> Option<Grants> {
        let mut grants: Grants = vec![None; claims.len()];
        let mut largest_first: Vec<_> = claims.iter().enumerate().collect();
        largest_first.sort_by_key(|(_, claim)| Reverse(claim.amount));
        for (position, claim) in largest_first {
            let Some(offers) = self.offers(claim, visible) else {
                continue;
            };
            let own = claims
                .iter()
                .zip(&grants)
                .filter_map(|(claim, grant)| Some((&claim.resource, grant.as_ref()?)));
            let taken = taken
                .iter()
                .map(|(_, resource, place)| (resource, place))
                .chain(own);
            let left = |offer: &Offer<'_>| {
                let here = taken.clone().filter(|(resource, place)| {
                    **resource == claim.resource && place.id == offer.id
                });
                offer
                    .total
                    .saturating_sub(here.map(|(_, place)| place.amount).sum())
            };
            let best = offers
                .iter()
                .filter(|offer| left(offer) >= offer.share)
                .min_by_key(|offer| cost(left(offer)))?;
            grants[position] = Some(Place {
                id: best.id.into(),
                amount: best.share,
            });
        }
        Some(grants)
    }

    /// The places that could serve a claim. `None` if the run knows of no such resources.
    fn offers<'a>(&'a self, claim: &Claim, visible: &[&'a str]) -> Option<Vec<Offer<'a>>> {
        // Where we choose the total, a larger claim gets all of it.
        let ours = |id, total: usize| Offer {
            id,
            total,
            share: claim.amount.min(total),
        };
        let listed = |place: &'a Place| Offer {
            id: &place.id,
            total: place.amount,
            share: claim.amount,
        };
        let name = match &claim.resource {
            Resource::Lock(_) => return Some(vec![ours("", 1)]),
            Resource::Processors => return Some(vec![ours("", self.processors)]),
            Resource::Pooled(name) => name,
        };
        let pool = self
            .pools
            .as_ref()
            .map(|pools| pools.get(name).map_or(&[][..], Vec::as_slice));
        let is_devices =
            pool.is_none_or(|pool| pool.iter().any(|place| self.devices.contains(&place.id)));
        if !is_devices || visible.is_empty() {
            return Some(pool?.iter().map(listed).collect());
        }
        let of_device = |id: &&'a str| {
            let place = pool
                .unwrap_or_default()
                .iter()
                .find(|place| place.id == *id);
            place.map_or(ours(id, self.slots_per_device), listed)
        };
        Some(visible.iter().map(of_device).collect())
    }
}

/// A place that has `total` of a resource, of which a claim would take `share`.
struct Offer<'a> {
    id: &'a str,
    total: usize,
    share: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(amounts: &[usize]) -> Vec<Claim> {
        let claim = |&amount| Claim {
            resource: Resource::Pooled("gpus".into()),
            amount,
        };
        amounts.iter().map(claim).collect()
    }

    #[test]
    fn claims_are_spread_or_else_packed_and_never_pass_a_total() {
        let places = [("a", 4), ("b", 3)].map(|(id, amount)| Place {
            id: id.into(),
            amount,
        });
        let pools = Pools::from([("gpus".into(), places.into())]);
        let mut claims = Resources::new(Some(pools), 2, 1, &[]);
        let mut ids = |amounts: &[usize]| {
            claims.release(SlotId(0));
            let grants = claims.take(SlotId(0), &gpus(amounts), &[])?;
            Some(String::from_iter(
                grants.into_iter().flatten().map(|place| place.id),
            ))
        };
        assert_eq!(ids(&[2, 2]).as_deref(), Some("ab"));
        assert_eq!(ids(&[5]), None);
        assert_eq!(ids(&[2, 3, 2]).as_deref(), Some("aba"));
        assert!(claims.must_wait(&gpus(&[1]), &[]));
        assert!(!claims.must_wait(&gpus(&[5]), &[]));
    }
}
