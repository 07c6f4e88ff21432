//! Chooses a unit for the memory that a slot's neighbours leave free.
//!
//! The first unit in line goes if it fits. Otherwise it gets a reservation, and a later one goes
//! only if that does not put the first off.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

/// What a neighbour takes, and when it is expected to end.
pub(super) struct Claim {
    pub bytes: u64,
    pub until: Instant,
}

/// A waiting unit.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub bytes: u64,
    pub duration: Option<Duration>,
}

pub(super) struct Room {
    /// What all the workers together may take.
    budget: u64,
    /// The earliest to end first.
    claims: Vec<Claim>,
    now: Instant,
}

/// When a unit will fit, and what it will leave free then.
struct Reservation {
    from: Instant,
    spare: u64,
}

impl Room {
    pub(super) fn new(budget: u64, mut claims: Vec<Claim>, now: Instant) -> Self {
        claims.sort_by_key(|claim| claim.until);
        Self {
            budget,
            claims,
            now,
        }
    }

    /// Anything fits a device on which the neighbours take nothing.
    pub(super) fn fits(&self, bytes: u64) -> bool {
        let taken = self.taken();
        taken == 0 || taken.saturating_add(bytes) <= self.budget
    }

    fn taken(&self) -> u64 {
        let claims = self.claims.iter();
        claims.fold(0, |sum, claim| sum.saturating_add(claim.bytes))
    }

    pub(super) fn choose<Unit>(&self, line: impl Iterator<Item = (Unit, Demand)>) -> Option<Unit> {
        let mut reservation = None;
        for (unit, demand) in line {
            if !self.fits(demand.bytes) {
                reservation.get_or_insert_with(|| self.reserve(demand.bytes));
                continue;
            }
            let is_harmless = |first: &Reservation| {
                let ends_by = demand.duration.map(|duration| self.now + duration);
                demand.bytes <= first.spare || ends_by.is_some_and(|end| end <= first.from)
            };
            if reservation.as_ref().is_none_or(is_harmless) {
                return Some(unit);
            }
        }
        None
    }

    fn reserve(&self, bytes: u64) -> Reservation {
        let mut wanted = self.taken().saturating_add(bytes);
        let mut from = self.now;
        for claim in self.claims.iter().filter(|claim| claim.bytes > 0) {
            if wanted <= self.budget {
                break;
            }
            wanted = wanted.saturating_sub(claim.bytes);
            from = claim.until;
        }
        Reservation {
            from,
            spare: self.budget.saturating_sub(wanted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is bytes and seconds. A unit with 0 seconds has no timing.
    type Pairs = &'static [(u64, u64)];

    #[test]
    fn small_units_fill_gaps_and_never_put_the_first_off() {
        let cases: [(&str, Pairs, Pairs, Option<usize>); 8] = [
            ("the first fits", &[(30, 9)], &[(60, 9), (5, 1)], Some(0)),
            ("alone, anything fits", &[(0, 9)], &[(120, 9)], Some(0)),
            ("nothing fits", &[(90, 9)], &[(30, 9), (20, 1)], None),
            ("it ends in time", &[(30, 9)], &[(90, 9), (20, 9)], Some(1)),
            ("it ends too late", &[(30, 9)], &[(90, 9), (20, 10)], None),
            ("it has no timing", &[(30, 9)], &[(90, 9), (20, 0)], None),
            (
                "it fits beside the first",
                &[(30, 9)],
                &[(90, 9), (20, 99), (10, 99)],
                Some(2),
            ),
            (
                "the first waits for one neighbour only",
                &[(30, 50), (30, 5)],
                &[(60, 9), (20, 6), (20, 5)],
                Some(2),
            ),
        ];
        let now = Instant::default();
        for (name, running, waiting, expected) in cases {
            let claim = |&(bytes, seconds): &(u64, u64)| Claim {
                bytes,
                until: now + Duration::from_secs(seconds),
            };
            let demand = |&(bytes, seconds): &(u64, u64)| Demand {
                bytes,
                duration: (seconds > 0).then(|| Duration::from_secs(seconds)),
            };
            let room = Room::new(100, running.iter().map(claim).collect(), now);
            let chosen = room.choose(waiting.iter().map(demand).enumerate());
            assert_eq!(chosen, expected, "{name}");
        }
    }
}
