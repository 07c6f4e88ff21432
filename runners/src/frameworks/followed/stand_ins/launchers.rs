//! Puts a script called `ctest` or `cargo-nextest` first on a line's `PATH`, which starts our stand-in.
//!
//! Outside a run, such a launcher starts the real program. Its folder is always the same and is
//! kept, since a build may remember where it has found a program, or start anew if `PATH` changes.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::text;
use shardwatch_watchdog::{Spec, own_program, set_mode, stand_in};

use crate::support::watching::{FOLLOW, HARNESSES};

/// Each folder of launchers is in one that ends so. `environment.py` knows this too.
const PARENT: &str = "shardwatch/stand-ins";
/// The script in a line's folder that a launcher reads.
const HANDOVER: &str = "handover";

/// Leaves `spec` as it is on Windows, without bash, or if no such harness is installed.
pub(super) fn add_to(spec: Spec, line_folder: &Utf8Path, scratch: &Utf8Path) -> Result<Spec> {
    // Other shells drop some variables, such as those that hold exported functions.
    let Some(bash) = find(&spec, "bash").filter(|_| cfg!(unix)) else {
        return Ok(spec);
    };
    let launcher = |name| Some((name, launcher(&bash, &find(&spec, name)?)?));
    let launchers: Vec<_> = HARNESSES.into_iter().filter_map(launcher).collect();
    if launchers.is_empty() {
        return Ok(spec);
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.and_then(|folder| Utf8PathBuf::try_from(folder).ok());
    // A container may have no home that can be written to.
    let mut places = cache.as_deref().into_iter().chain([scratch]);
    let Some(folder) = places.find_map(|place| install(&launchers, place).ok()) else {
        return Ok(spec);
    };
    fs::write(line_folder.join(HANDOVER), handover(line_folder)?)
        .context("cannot write a temporary file")?;
    spec.prepend("PATH", [folder.into_string()])
}

/// A run within a line has that line's launchers on its `PATH`.
fn find(spec: &Spec, name: &str) -> Option<Utf8PathBuf> {
    let path = spec.lookup("PATH")?;
    let others = path.split(':').filter(|folder| !folder.contains(PARENT));
    let path = Some(Vec::from_iter(others).join(":"));
    let program = which::which_in(name, path, &spec.folder).ok()?;
    program.try_into().ok()
}

/// With `-p`, bash reads no file of the user's and leaves the environment as it is. The launcher's
/// folder is taken off `PATH`, where a version manager's shim would find it again and again.
fn launcher(bash: &Utf8Path, real: &Utf8Path) -> Option<String> {
    let real = shlex::try_quote(real.as_str()).ok()?;
    Some(format!(
        r#"#!{bash} -p
# Under shardwatch, this starts its stand-in. Otherwise it is the real program.
PATH=${{PATH//"${{0%/*}}:"/}}
set -- {real} "$@"
test -n "${FOLLOW}" && test -r "${FOLLOW}/{HANDOVER}" && . "${FOLLOW}/{HANDOVER}"
exec "$@"
"#
    ))
}

/// A process that cannot find ours is in a sandbox, where its id would mean nothing to us.
fn handover(line_folder: &Utf8Path) -> Result<String> {
    let own = own_program(&format!("{}{line_folder}", stand_in::ROLE), line_folder);
    let program = Utf8PathBuf::try_from(env::current_exe()?)?;
    let program = shlex::try_quote(program.as_str())?;
    let arguments = shlex::try_join(own.words[1..].iter().map(String::as_str))?;
    let mut variables = String::new();
    for (name, value) in &own.env {
        variables += &format!("{name}={} ", shlex::try_quote(value)?);
    }
    let call = line_folder.join(stand_in::CALL);
    let call = shlex::try_quote(call.as_str())?;
    let process = std::process::id();
    Ok(format!(
        r#"kill -0 {process} 2>/dev/null && test -x {program} || return
printf '%s\0' "$PWD" "$@" >{call}$$ && {variables}exec {program} {arguments}
"#
    ))
}

fn install(launchers: &[(&str, String)], place: &Utf8Path) -> Result<Utf8PathBuf> {
    let parent = place.join(PARENT);
    let folder = parent.join(text::short_hash(&format!("{launchers:?}")));
    anyhow::ensure!(folder.is_absolute() && !folder.as_str().contains(':'));
    fs::create_dir_all(&folder)?;
    for (name, script) in launchers {
        let path = folder.join(name);
        if !path.exists() {
            // Another run may be about to start it.
            let file = tempfile::NamedTempFile::new_in(&parent)?.into_temp_path();
            fs::write(&file, script)?;
            set_mode(
                Utf8Path::from_path(&file).context("its path is not UTF-8")?,
                0o755,
            )?;
            file.persist(&path)?;
        }
        // The file system may allow no programs.
        which::which(&path)?;
    }
    Ok(folder)
}
