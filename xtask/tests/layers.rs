//! Checks the source against the boundaries that `docs/architecture.md` states.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;
use walkdir::WalkDir;

const CRATES: [&str; 8] = [
    "gpu-probes",
    "reports",
    "runners",
    "shards",
    "text",
    "unwinder",
    "watchdog",
    "xtask",
];

/// Each Rust file under `folder`: its path from the repository, and its code without comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let mut sources = Vec::new();
    for entry in WalkDir::new(repository.join(folder)) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let path = path.strip_prefix(repository).unwrap().to_owned();
            sources.push((path, comment.replace_all(&text, "").into_owned()));
        }
    }
    assert!(!sources.is_empty(), "{folder} has no source");
    sources
}

fn assert_never_named(folder: &str, pattern: &str, except_in: Option<&str>) {
    let pattern = Regex::new(pattern).unwrap();
    for (path, code) in sources(folder) {
        if let Some(found) = pattern.find(&code) {
            let is_excepted = except_in.is_some_and(|folder| path.starts_with(folder));
            assert!(is_excepted, "{} names `{}`", path.display(), found.as_str());
        }
    }
}

/// The first names of the paths in `code` that start with `prefix`, as `a` and `b` in
/// `crate::{a, b::C}`.
fn names_after(prefix: &str, code: &str) -> Vec<String> {
    let path = Regex::new(&format!(r"{prefix}::(\{{[^;]*\}}|\w+)")).unwrap();
    let later_names = Regex::new(r"::(\{[^}]*\}|\w+)").unwrap();
    let mut names = Vec::new();
    for found in path.captures_iter(code) {
        let list = later_names.replace_all(&found[1], "");
        names.extend(
            list.split(['{', '}', ','])
                .map(|name| name.trim().to_owned()),
        );
    }
    names
}

#[test]
fn no_two_modules_import_each_other() {
    let mut imports = BTreeSet::new();
    for name in CRATES {
        let top = PathBuf::from(name).join("src");
        for (path, code) in sources(top.to_str().unwrap()) {
            let mut module = path.with_extension("");
            if module.ends_with("mod") {
                module.pop();
            }
            let top_module = module.iter().take(3).collect::<PathBuf>();
            for imported in names_after("crate", &code) {
                imports.insert((top_module.clone(), top.join(imported)));
            }
            for imported in names_after("super", &code) {
                imports.insert((module.clone(), module.with_file_name(imported)));
            }
        }
    }
    let mutual: Vec<_> = imports
        .iter()
        .filter(|(from, to)| from < to && imports.contains(&(to.clone(), from.clone())))
        .collect();
    assert!(mutual.is_empty(), "these import each other: {mutual:?}");
}

#[test]
fn only_the_system_layer_names_a_system() {
    for name in CRATES {
        let system = r"\b(nix|libc|procfs|windows_sys)::|os::(unix|fd|windows)";
        assert_never_named(&format!("{name}/src"), system, Some("watchdog/src/sys"));
    }
}

#[test]
fn shards_and_the_watchdog_name_no_framework() {
    for folder in ["shards/src", "watchdog/src"] {
        assert_never_named(folder, r"(?i)pytest|gtest|googletest|libtest", None);
    }
}

#[test]
fn the_schedule_has_no_clock_and_no_input_or_output() {
    let impure = r"::now\(|\.elapsed\(|\.remaining\(|\basync\b|tokio|std::(fs|io|process)|RefCell";
    assert_never_named("shards/src/schedule", impure, None);
}
