//! The search against planted culprits. Trial counts include the run in which the ending is first
//! seen.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::search::*;

const FILES: usize = 1000;

fn question(count: usize, suspect: Option<usize>) -> Question {
    let all: Vec<_> = (0..count).collect();
    let tiers = suspect
        .map(|suspect| (0..suspect).collect())
        .into_iter()
        .chain([all.clone()])
        .collect();
    Question {
        suspect,
        tiers,
        known_to_reproduce: Some(all.clone()),
        others: all,
        is_black_box: suspect.is_none(),
        tries: 1,
    }
}

/// Also checks that no set is empty, out of order, or run more often than `tries`.
fn solve(question: &Question, mut world: impl FnMut(&[usize], u32) -> Seen) -> (Conclusion, usize) {
    let mut asked: HashMap<_, usize> = HashMap::new();
    let conclusion = find_files(question, &mut |set, stretch, _| {
        assert!(!set.is_empty() && set.is_sorted_by(|a, b| a < b), "{set:?}");
        let times = asked.entry((set.to_vec(), stretch)).or_default();
        *times += 1;
        assert!(*times <= question.tries, "{set:?} was run again");
        Some(world(set, stretch))
    });
    (conclusion, 1 + asked.values().sum::<usize>())
}

fn needs(culprits: &[usize], set: &[usize]) -> Seen {
    if culprits.iter().all(|culprit| set.contains(culprit)) {
        Seen::Same
    } else {
        Seen::Clean
    }
}

fn plant(random: &mut Rng, count: usize, among: usize) -> Vec<usize> {
    joined(&random.choose_multiple(0..among, count), &[])
}

#[test]
fn culprits_are_found_within_the_promised_number_of_trials() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let one = plant(&mut random, 1, FILES);
        let pair = plant(&mut random, 2, FILES);
        // The victim comes first when it is an import of the later file that pollutes.
        for (culprits, suspect, most) in [
            (&one, Some(one[0]), 6),
            (&one, None, 15),
            (&pair, Some(pair[1]), 20),
            (&pair, Some(pair[0]), 20),
        ] {
            let (conclusion, trials) =
                solve(&question(FILES, suspect), |set, _| needs(culprits, set));
            assert_eq!(
                conclusion,
                Conclusion::Found(culprits.clone()),
                "seed {seed}"
            );
            assert!(
                trials <= most,
                "seed {seed}: {trials} trials for {culprits:?}, suspect {suspect:?}"
            );
        }
    }
}

#[test]
fn several_files_that_are_needed_together_are_all_found() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let size = random.usize(2..6);
        let count = random.usize(6..200);
        let culprits = plant(&mut random, size, count);
        let suspect = random.bool().then(|| culprits[size - 1]);
        let (conclusion, trials) = solve(&question(count, suspect), |set, _| needs(&culprits, set));
        assert_eq!(conclusion, Conclusion::Found(culprits), "seed {seed}");
        assert!(trials <= (size + 1) * 11, "seed {seed}: {trials} trials");
    }
}

#[test]
fn whatever_is_found_passes_its_controls_even_in_a_world_without_rules() {
    let mut found = 0;
    for seed in 0..500 {
        let world = |set: &[usize]| {
            Rng::with_seed(
                set.iter()
                    .fold(seed, |hash, file| hash * 31 % 1_000_003 + *file as u64),
            )
            .u8(..3)
                == 0
        };
        if let (Conclusion::Found(set), _) = solve(&question(12, None), |set, _| {
            if world(set) { Seen::Same } else { Seen::Clean }
        }) {
            assert!(world(&set), "seed {seed}");
            assert!(
                set.len() == 1 || set.iter().all(|file| !world(&without(&set, &[*file]))),
                "seed {seed}"
            );
            found += 1;
        }
    }
    assert!(found > 100);
}

#[test]
fn no_file_is_blamed_without_cause() {
    let hangs_if = |hangs: bool| if hangs { Seen::Same } else { Seen::Clean };
    assert_eq!(
        solve(&question(64, None), |_, _| Seen::Same).0,
        Conclusion::WhateverTheFiles
    );
    assert_eq!(
        solve(&question(64, Some(0)), |set, _| if set[0] == 0 {
            Seen::Same
        } else {
            Seen::Elsewhere
        })
        .0,
        Conclusion::WhateverTheFiles
    );
    assert_eq!(
        solve(&question(1, Some(0)), |_, _| Seen::Same).0,
        Conclusion::NoControl(vec![0])
    );
    for (count, suspect) in [(64, Some(9)), (2, Some(1)), (1, Some(0))] {
        assert_eq!(
            solve(&question(count, suspect), |_, _| Seen::Clean).0,
            Conclusion::NeverCameBack
        );
    }
    for per_limit in [3, 10, 20, 40] {
        assert_eq!(
            solve(&question(64, None), |set, stretch| hangs_if(
                set.len() > per_limit * stretch as usize
            ))
            .0,
            Conclusion::OnlySlow
        );
    }
    assert_eq!(
        solve(&question(64, None), |set, stretch| hangs_if(
            set.contains(&7) && stretch == 1
        ))
        .0,
        Conclusion::OnlySlow
    );
}

#[test]
fn a_real_hang_is_found_in_a_suite_that_is_also_slow() {
    for culprit in 0..64 {
        let world = |set: &[usize], stretch| {
            if set.len() > 24 * stretch as usize {
                Seen::Same
            } else {
                needs(&[culprit], set)
            }
        };
        assert_eq!(
            solve(&question(64, None), world).0,
            Conclusion::Found(vec![culprit])
        );
    }
}

#[test]
fn a_neighbour_that_hangs_by_itself_is_not_taken_for_the_partner() {
    let world = |set: &[usize], _| match (set.contains(&9), set.contains(&2), set.contains(&6)) {
        (true, true, _) | (true, _, true) => Seen::Beside,
        (false, true, _) => Seen::Elsewhere,
        _ => Seen::Clean,
    };
    assert_eq!(
        solve(&question(10, Some(9)), world).0,
        Conclusion::Found(vec![6, 9])
    );
}

#[test]
fn tries_catch_a_hang_that_comes_one_time_in_three() {
    for culprit in 0..50 {
        let mut visits = 0;
        let world = |set: &[usize], _| {
            visits += usize::from(set.contains(&culprit));
            if visits % 3 == 0 {
                needs(&[culprit], set)
            } else {
                Seen::Clean
            }
        };
        assert_eq!(
            solve(
                &Question {
                    tries: 3,
                    ..question(50, None)
                },
                world
            )
            .0,
            Conclusion::Found(vec![culprit])
        );
    }
}

#[test]
fn a_search_that_is_halted_gives_a_set_that_was_seen_to_reproduce() {
    let mut sizes = HashSet::new();
    for mut allowed in 0..10 {
        let mut oracle = |set: &[usize], _, _| {
            usize::checked_sub(allowed, 1).map(|left| (allowed = left, needs(&[100], set)).1)
        };
        let Conclusion::Halted(Some(best)) = find_files(&question(FILES, None), &mut oracle) else {
            panic!("it was not halted")
        };
        assert!(best.contains(&100));
        sizes.insert(best.len());
    }
    assert!(sizes.len() > 3);
}

#[test]
fn tests_are_narrowed_to_those_that_are_needed() {
    for (culprits, suspect) in [
        (vec![7], Some(7)),
        (vec![2, 7], Some(7)),
        (vec![1, 4, 7], Some(7)),
        (vec![3], None),
        (vec![], None),
    ] {
        assert_eq!(
            find_tests((0..8).collect(), suspect, 1, &mut |set, _, _| Some(needs(
                &culprits, set
            ))),
            Some(culprits.clone())
        );
    }
}
