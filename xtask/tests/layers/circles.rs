//! Finds circles among the files and folders that lie side by side.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::Names;

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Gives the shortest circles, as `a > b > a`. A folder counts as one module among its
/// siblings. Its own `mod.rs` counts as one of the files in it.
pub(crate) fn find(uses: &BTreeSet<(Names, Names)>) -> Vec<String> {
    let mut graph = Graph::new();
    for (user, owner) in uses {
        let pairs = user.iter().zip(owner);
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let sibling = |module: &Names| match module.get(..=shared) {
            Some(names) => names.join("/"),
            None => [module, &["mod.rs".to_owned()][..]].concat().join("/"),
        };
        graph
            .entry(sibling(user))
            .or_default()
            .insert(sibling(owner));
    }
    let circles = graph
        .keys()
        .filter_map(|start| shortest_circle(&graph, start));
    // A circle is found from each of its members, and shown from its first.
    let circles = circles.filter(|circle| circle.iter().all(|member| circle[0] <= *member));
    circles.map(|circle| circle.join(" > ")).collect()
}

fn shortest_circle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut ways = std::collections::VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for next in graph.get(way[way.len() - 1]).into_iter().flatten() {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}
