//! Properties of plans, on seeded random lanes.

use std::collections::HashSet;

use shardwatch_runners::{TestName, TestTraits, Traits};

use super::*;

fn random_lane(random: &mut fastrand::Rng, most: usize) -> (Vec<UnitId>, Timings) {
    let units: Vec<_> = (0..random.usize(..most))
        .map(|index| UnitId::from(format!("test_{index}")))
        .collect();
    let share = random.f64() * 1.5;
    let skew = random.i32(1..4);
    let timed = units.iter().filter_map(|unit| {
        Some((unit.into(), random.f64().powi(skew) * 90.0)).filter(|_| random.f64() < share)
    });
    let timings = Timings {
        units: timed.collect(),
        ..Timings::default()
    };
    (units, timings)
}

#[test]
fn any_plan_is_an_exact_partition_that_ignores_timings_of_other_files() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (units, timings) = random_lane(&mut random, 80);
        let count = random.usize(1..20);
        let plan = Plan::new(&units, count, &timings, Heavy::KeepWhole);
        let gone = Timings {
            units: [("gone".into(), 5000.0)].into_iter().collect(),
            ..Timings::default()
        };
        let timings = timings.updated_by(&gone);
        assert_eq!(
            plan.fingerprint("gpu"),
            Plan::new(&units, count, &timings, Heavy::KeepWhole).fingerprint("gpu"),
            "seed {seed}"
        );
        let mut planned = plan.shards.concat();
        planned.sort();
        let mut units = Vec::from_iter(units.iter().map(Name::from));
        units.sort();
        assert_eq!((plan.shards.len(), planned), (count, units), "seed {seed}");
    }
}

/// The best possible longest shard, by trying every assignment.
fn optimum(weights: &[u64], loads: &mut [u64]) -> u64 {
    let Some((weight, rest)) = weights.split_first() else {
        return *loads.iter().max().unwrap();
    };
    let choices = loads
        .len()
        .min(loads.iter().filter(|load| **load > 0).count() + 1);
    let try_home = |home: usize| {
        loads[home] += weight;
        let longest = optimum(rest, loads);
        loads[home] -= weight;
        longest
    };
    (0..choices).map(try_home).min().unwrap()
}

#[test]
fn the_longest_shard_is_within_three_percent_of_the_best() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let small = seed % 2 == 0;
        let count = if small {
            random.usize(2..5)
        } else {
            random.usize(2..30)
        };
        let units = if small {
            random.usize(count..11)
        } else {
            count * random.usize(4..12)
        };
        let weights: Vec<_> = (0..units).map(|_| random.u64(1000..90_000)).collect();
        let best = if small {
            optimum(&weights, &mut vec![0; count])
        } else {
            weights.iter().sum::<u64>() / count as u64
        };
        let mut loads = vec![0; count];
        for (home, weight) in balance::assign(&weights, count).into_iter().zip(&weights) {
            loads[home] += weight;
        }
        assert!(
            *loads.iter().max().unwrap() * 100 <= best * 103,
            "seed {seed}: {loads:?} against {best}"
        );
    }
}

#[test]
fn a_different_split_has_a_different_fingerprint() {
    let plan = |shards: [&[&str]; 2]| Plan {
        shards: shards
            .map(|units| units.iter().map(|&unit| unit.into()).collect())
            .into(),
        ..Plan::default()
    };
    let prints = [
        plan([&["a", "b"], &[]]),
        plan([&["a"], &["b"]]),
        plan([&["ab"], &[]]),
    ]
    .map(|plan| plan.fingerprint("gpu"));
    assert_eq!(HashSet::from(prints).len(), 3);
}

/// A lane in which `big` takes four times as long as twenty small units together.
fn lopsided_lane(random: &mut fastrand::Rng) -> (Vec<UnitId>, Vec<TestName>, Timings) {
    let tests: Vec<TestName> = (0..random.usize(100..400))
        .map(|index| format!("test[{index}]").into())
        .collect();
    let times: Table<f64> = tests
        .iter()
        .map(|test| (test.into(), random.f64().powi(3) * 20.0))
        .collect();
    let total: f64 = times.iter().map(|(_, seconds)| seconds).sum();
    let small = (0..20).map(|index| (format!("small_{index}").into(), total / 80.0));
    let timings = Timings {
        units: small.chain([("big".into(), total)]).collect(),
        tests: Table::from_iter([("big".into(), TestTimes::ByName(times))]),
        ..Timings::default()
    };
    let units = timings.units.iter().map(|(unit, _)| unit.as_str().into());
    (units.collect(), tests, timings)
}

#[test]
fn a_divided_unit_leaves_the_longest_of_four_shards_within_three_percent_of_a_perfect_split() {
    for seed in 0..100 {
        let (units, tests, timings) = lopsided_lane(&mut fastrand::Rng::with_seed(seed));
        let plan = Plan::new(&units, 4, &timings, Heavy::Divide);
        let times = timings.tests.get("big").unwrap();
        let seconds_in = |shard: usize, unit: &Name| match plan.part(unit, shard) {
            Some(part) => {
                let own = part.tests(&tests, &Traits::default());
                own.iter().map(|test| times.of(Some(test)).unwrap()).sum()
            }
            None => *timings.units.get(unit).unwrap(),
        };
        let lane: f64 = timings.units.iter().map(|(_, seconds)| seconds).sum();
        for (units, shard) in plan.shards.iter().zip(1..) {
            let load: f64 = units.iter().map(|unit| seconds_in(shard, unit)).sum();
            assert!(load <= lane / 4.0 * 1.03, "seed {seed}: {load} of {lane}");
        }
    }
}

#[test]
fn tests_of_one_name_stay_together_since_each_machine_may_number_them_otherwise() {
    let plan = Plan::new(&["big".into()], 2, &Timings::default(), Heavy::Divide);
    let tests = ["a", "a #2", "a #3", "b", "b #2", "c #x"].map(TestName::from);
    let first = plan.part("big", 1).unwrap();
    let first = first.tests(&tests, &Traits::default());
    assert_eq!(first, tests[..3].iter().cloned().collect());
}

#[test]
fn parts_hold_each_test_once_and_keep_groups_whole_in_whatever_order_machines_list_them() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (units, mut tests, timings) = lopsided_lane(&mut random);
        tests.truncate(random.usize(..100));
        tests.extend((0..random.usize(..30)).map(|index| format!("new[{index}]").into()));
        let mut traits = Traits {
            is_indivisible: seed % 10 == 0,
            ..Traits::default()
        };
        for test in tests.iter().filter(|_| random.u8(..5) == 0) {
            let grouped = TestTraits {
                group: Some("one group".into()),
                ..TestTraits::default()
            };
            traits.of_tests.insert(test.clone(), grouped);
        }
        let count = random.usize(2..40);
        let plan = Plan::new(&units, count, &timings, Heavy::Divide);
        let mut ran = Vec::new();
        let mut shards_with_the_group = 0;
        for part in (1..=count).filter_map(|shard| plan.part("big", shard)) {
            random.shuffle(&mut tests);
            let own = part.tests(&tests, &traits);
            if own.iter().any(|test| traits.of_tests.contains_key(test)) {
                shards_with_the_group += 1;
            }
            ran.extend(own);
        }
        ran.sort();
        tests.sort();
        assert_eq!(ran, tests, "seed {seed}");
        assert!(shards_with_the_group <= 1, "seed {seed}");
    }
}

#[test]
fn every_unit_of_any_lane_is_in_one_shard_or_has_a_part_in_each_that_names_it() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (units, timings) = random_lane(&mut random, 12);
        let plan = Plan::new(&units, random.usize(1..30), &timings, Heavy::Divide);
        for unit in &units {
            let homes = plan.shards.iter().zip(1..);
            let homes = homes.filter(|(units, _)| units.contains(&unit.into()));
            let total: f64 = homes
                .map(|(_, shard)| plan.fraction(unit, shard).unwrap_or(1.0))
                .sum();
            assert!((total - 1.0).abs() < 1e-9, "seed {seed}: {unit}: {total}");
        }
    }
}
