//! Works out the library path as cargo sets it for a test executable.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use cargo_metadata::Message;
use shardwatch_watchdog::Spec;

const VARIABLE: &str = if cfg!(windows) {
    "PATH"
} else if cfg!(target_os = "macos") {
    "DYLD_FALLBACK_LIBRARY_PATH"
} else {
    "LD_LIBRARY_PATH"
};

/// Has `spec` look for libraries in `folders`, and then where it would have.
pub(crate) fn put_first(folders: &[Utf8PathBuf], spec: Spec) -> Result<Spec> {
    let mut folders: Vec<_> = folders.iter().map(ToString::to_string).collect();
    // There the variable replaces the loader's defaults.
    if cfg!(target_os = "macos") && spec.lookup(VARIABLE).unwrap_or_default().is_empty() {
        folders.extend(spec.lookup("HOME").map(|home| format!("{home}/lib")));
        folders.extend(["/usr/local/lib".into(), "/usr/lib".into()]);
    }
    spec.prepend(VARIABLE, folders)
}

/// In cargo's order: what build scripts put below the profile's folder, that folder, the folders of
/// dynamic libraries, and the toolchain's.
pub(crate) fn folders(
    executable: &Utf8Path,
    messages: &[Message],
    toolchain: &[String],
) -> Vec<Utf8PathBuf> {
    let profile = profile_folder(executable);
    let mut linked = Vec::new();
    let mut built = vec![profile.join("deps")];
    for message in messages {
        match message {
            Message::BuildScriptExecuted(script) => {
                // Each may start with a kind, as in `native=`.
                let paths = script.linked_paths.iter().map(|path| {
                    path.as_str()
                        .split_once('=')
                        .map_or(path.as_path(), |(_, path)| path.into())
                });
                linked.extend(
                    paths
                        .filter(|path| path.starts_with(profile))
                        .map(Utf8Path::to_owned),
                );
            }
            Message::CompilerArtifact(artifact)
                if artifact.target.is_dylib() || artifact.target.is_cdylib() =>
            {
                built.extend(
                    artifact
                        .filenames
                        .iter()
                        .filter_map(|file| file.parent())
                        .map(Utf8Path::to_owned),
                );
            }
            _ => {}
        }
    }
    built.dedup();
    [
        linked,
        vec![profile.into()],
        built,
        toolchain.iter().map(Utf8PathBuf::from).collect(),
    ]
    .concat()
}

/// Such as `target/debug`. Tests lie in its `deps` or, in cargo's new layout, in its
/// `build/PACKAGE/HASH/out`.
fn profile_folder(executable: &Utf8Path) -> &Utf8Path {
    let above = |steps| executable.ancestors().nth(steps);
    let is_new_layout = above(1).is_some_and(|folder| folder.ends_with("out"))
        && above(4).is_some_and(|folder| folder.ends_with("build"));
    above(if is_new_layout { 5 } else { 2 }).unwrap_or(executable)
}
