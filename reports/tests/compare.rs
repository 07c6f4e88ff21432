//! What `compare` makes of two runs' results.

use serde_json::{Value, json};
use shardwatch_reports::compare::compare;
use shardwatch_reports::results::Results;

fn results(tests: impl IntoIterator<Item = Value>) -> Results {
    serde_json::from_value(json!({"tests": Vec::from_iter(tests)})).unwrap()
}

fn test(id: &str, outcome: &str, samples: &[f64]) -> Value {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let samples: Vec<_> = samples
        .iter()
        .map(|seconds| json!({"outcome": outcome, "seconds": seconds}))
        .collect();
    json!({"unit": id.split("::").next(), "id": id, "outcome": outcome, "seconds": sorted[sorted.len() / 2], "message": "", "samples": samples})
}

/// Each list that is not empty, as `name: ids`.
fn lists(base: &Results, head: &Results) -> String {
    let Value::Object(found) = serde_json::to_value(compare(base, head)).unwrap() else {
        panic!("it is an object")
    };
    let entries = found.iter().flat_map(|(name, list)| {
        list.as_array()
            .into_iter()
            .flatten()
            .map(move |change| format!("{name}: {}", change["id"].as_str().unwrap()))
    });
    entries.collect::<Vec<_>>().join(", ")
}

#[test]
fn each_change_of_outcome_is_in_the_right_list() {
    for (base, head, wanted) in [
        ("a::x=pass", "a::x=pass", ""),
        ("a::x=pass", "a::x=hang", "broke: a::x"),
        ("a::x=fail", "a::x=crash", "still_red: a::x"),
        ("a::x=fail", "a::x=pass", "fixed: a::x"),
        ("a::x=fail", "a::x=flaky", "fixed: a::x, flaky: a::x"),
        ("a::x=fail", "a::x=skip", "not_run: a::x"),
        ("a::x=fail", "a::x=not-run", "not_run: a::x"),
        (
            "a::x=pass",
            "a::y=fail",
            "added: a::y, broke: a::y, removed: a::x",
        ),
        ("a::x=pass", "a=not-run", "not_run: a::x"),
        ("a::x=pass", "a=error", "broke: a, not_run: a::x"),
        ("a=error", "a::x=pass", "fixed: a::x"),
        ("a=not-run", "a::x=pass", ""),
        ("a::x=pass a=crash", "a::x=pass", "fixed: a"),
    ] {
        let run = |text: &str| {
            results(
                text.split(' ')
                    .map(|entry| entry.split_once('=').unwrap())
                    .map(|(id, outcome)| test(id, outcome, &[1.0])),
            )
        };
        assert_eq!(lists(&run(base), &run(head)), wanted, "{base} to {head}");
    }
}

#[test]
fn slower_needs_twenty_percent_a_tenth_of_a_second_or_a_doubling_and_more_than_noise() {
    for (base, head, is_slower) in [
        ([0.2, 0.21, 0.2], [0.9, 0.91, 0.9], true),
        ([10.0, 10.0, 10.0], [11.9, 11.9, 11.9], false),
        ([0.001, 0.001, 0.002], [0.015, 0.014, 0.016], true),
        ([0.001, 0.001, 0.001], [0.004, 0.004, 0.004], false),
        ([0.02, 0.02, 0.02], [0.035, 0.035, 0.035], false),
        ([0.001, 0.001, 0.03], [0.015, 0.002, 0.016], false),
        ([1.0, 2.0, 3.0], [1.5, 2.6, 3.5], false),
        ([1.0, 1.0, 1.0], [1.0, 1.0, 9.0], false),
        ([0.2, 0.2, 3.0], [0.9, 0.9, 0.9], false),
        ([1.0, 1.0, 1.0], [2.0, 2.0, 9.0], true),
    ] {
        let found = lists(
            &results([test("a::x", "pass", &base)]),
            &results([test("a::x", "pass", &head)]),
        );
        assert_eq!(found == "slower: a::x", is_slower, "{base:?} to {head:?}");
    }
}

#[test]
fn noise_alone_is_rarely_called_slower() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut run = || {
        results((0..1000).map(|index| {
            test(
                &format!("a::{index}"),
                "pass",
                &[(); 5].map(|()| 1.0 + random.f64()),
            )
        }))
    };
    assert!(compare(&run(), &run()).slower.len() <= 15);
}
