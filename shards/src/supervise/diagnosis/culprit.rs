//! Finds the earlier test of a process without which a later one's trouble does not come.
//!
//! A kernel's fault shows at the next call to its driver, so the culprit is mostly the test just
//! before.

/// The trials that confirm a culprit: with it, or without. A race that needs no culprit passes them
/// all in one case of 256 at most, and one that comes in every other run never does.
const CONFIRMATION: [bool; 8] = [false, false, true, true, false, true, true, false];

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    /// The trouble needs so many of the latest tests, so the first of those is the culprit.
    Needs(usize),
    /// It comes at times, whatever has run before.
    Unsteady,
    /// It does not come again.
    Gone,
}

/// `comes_after` says whether the trouble comes after so many of the latest tests, of which there
/// are `count`. If it cannot tell, nor can this.
pub(super) async fn find(
    count: usize,
    mut comes_after: impl AsyncFnMut(usize) -> Option<bool>,
) -> Option<Finding> {
    let mut too_few = 0;
    let mut enough = 1;
    if !comes_after(1).await? {
        if count == 1 || !comes_after(count).await? {
            return Some(Finding::Gone);
        }
        too_few = 1;
        enough = count;
    }
    while enough - too_few > 1 {
        let middle = enough.midpoint(too_few);
        if comes_after(middle).await? {
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    for should_come in CONFIRMATION {
        let tests = if should_come { enough } else { too_few };
        if comes_after(tests).await? != should_come {
            return Some(Finding::Unsteady);
        }
    }
    Some(Finding::Needs(enough))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn search(count: usize, mut comes: impl FnMut(usize) -> Option<bool>) -> Option<Finding> {
        let search = find(count, async |tests| comes(tests));
        search.now_or_never().unwrap()
    }

    #[test]
    fn a_culprit_is_found_at_any_distance_in_few_trials() {
        for count in [1, 2, 3, 200] {
            for distance in 1..=count {
                let mut trials = 0;
                let comes = |tests| {
                    trials += 1;
                    Some(tests >= distance)
                };
                assert_eq!(search(count, comes), Some(Finding::Needs(distance)));
                assert!(trials <= if distance == 1 { 9 } else { 18 });
            }
        }
    }

    #[test]
    fn nobody_is_blamed_for_trouble_that_needs_no_earlier_test() {
        assert_eq!(search(9, |_| Some(false)), Some(Finding::Gone));
        assert_eq!(search(9, |_| Some(true)), Some(Finding::Unsteady));
        let mut is_first = true;
        let once = |_| Some(std::mem::take(&mut is_first));
        assert_eq!(search(9, once), Some(Finding::Unsteady));
        let mut turn = 0;
        let by_turns = |_| {
            turn += 1;
            Some(turn % 2 == 1)
        };
        assert_eq!(search(9, by_turns), Some(Finding::Unsteady));
        assert_eq!(search(9, |tests| (tests == 1).then_some(false)), None);
    }
}
