//! Reads what `cargo nextest archive` has packed, for a machine that has no toolchain.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use cargo_metadata::{Metadata, Package, PackageId, Target};
use ruzstd::decoding::StreamingDecoder;
use serde::Deserialize;

pub(crate) struct Archive {
    pub file: Utf8PathBuf,
    /// Where the sources are on this machine.
    pub workspace: Utf8PathBuf,
}

pub(crate) struct Contents {
    /// It has this machine's paths, and only the packages and targets that are in the archive.
    pub metadata: Metadata,
    binaries: Binaries,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Binaries {
    rust_build_meta: Build,
    rust_binaries: BTreeMap<String, Binary>,
}

/// All paths but the first are relative to the first.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Build {
    target_directory: Utf8PathBuf,
    build_directory: Option<Utf8PathBuf>,
    base_output_directories: Vec<Utf8PathBuf>,
    linked_paths: Vec<Utf8PathBuf>,
    #[serde(default)]
    non_test_binaries: HashMap<PackageId, Vec<Program>>,
    #[serde(default)]
    build_script_out_dirs: HashMap<PackageId, Utf8PathBuf>,
    #[serde(default)]
    build_script_info: HashMap<PackageId, Script>,
}

#[derive(Deserialize)]
struct Script {
    #[serde(default)]
    envs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Program {
    name: String,
    kind: String,
    path: Utf8PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Binary {
    package_id: PackageId,
    binary_name: String,
    kind: String,
    binary_path: Utf8PathBuf,
}

impl Archive {
    fn open(&self) -> Result<tar::Archive<impl Read>> {
        Ok(tar::Archive::new(StreamingDecoder::new(BufReader::new(
            File::open(&self.file)?,
        ))?))
    }

    pub(crate) fn contents(&self) -> Result<Contents> {
        let mut contents = self
            .read_metadata()
            .with_context(|| format!("cannot read the archive {}", self.file))?;
        let Contents { metadata, binaries } = &mut contents;
        let built_in = std::mem::replace(&mut metadata.workspace_root, self.workspace.clone());
        let here = |path: &Utf8Path| {
            self.workspace
                .join(path.strip_prefix(&built_in).unwrap_or(path))
        };
        for package in &mut metadata.packages {
            package.manifest_path = here(&package.manifest_path);
            package
                .targets
                .retain(|target| binaries.find(&package.id, target).is_some());
            for target in &mut package.targets {
                target.src_path = here(&target.src_path);
                target.test = true;
                if !target.src_path.is_file() {
                    bail!(
                        "the archive's tests need their sources, and {} is not there; see --workspace-remap",
                        target.src_path
                    );
                }
            }
        }
        metadata
            .packages
            .retain(|package| !package.targets.is_empty());
        Ok(contents)
    }

    /// Its two files come first, so little has to be decompressed.
    fn read_metadata(&self) -> Result<Contents> {
        let mut metadata = None;
        let mut binaries = None;
        for entry in self.open()?.entries()? {
            let entry = entry?;
            if entry.path()?.ends_with("nextest/cargo-metadata.json") {
                metadata = Some(serde_json::from_reader(BufReader::new(entry))?);
            } else if entry.path()?.ends_with("nextest/binaries-metadata.json") {
                binaries = Some(serde_json::from_reader(BufReader::new(entry))?);
            }
            if metadata.is_some() && binaries.is_some() {
                break;
            }
        }
        let (metadata, binaries) = metadata
            .zip(binaries)
            .context("it was not made by `cargo nextest archive`")?;
        Ok(Contents { metadata, binaries })
    }

    /// The files end up in `folder/target`.
    pub(crate) fn unpack(&self, folder: &Utf8Path) -> Result<()> {
        self.open()?
            .unpack(folder)
            .with_context(|| format!("cannot unpack {} in {folder}", self.file))
    }
}

impl Binaries {
    fn find(&self, package: &PackageId, target: &Target) -> Option<&Binary> {
        let kinds = [
            ("test", target.is_test()),
            ("bin", target.is_bin()),
            ("bench", target.is_bench()),
            ("example", target.is_example()),
            ("proc-macro", target.is_proc_macro()),
        ];
        let kind = kinds
            .into_iter()
            .find_map(|(kind, is)| is.then_some(kind))
            .unwrap_or("lib");
        self.rust_binaries.values().find(|binary| {
            binary.package_id == *package
                && binary.binary_name == target.name
                && binary.kind == kind
        })
    }
}

/// In each of these, `unpacked` is the `target` folder on this machine.
impl Contents {
    pub(crate) fn path_of(
        &self,
        package: &Package,
        target: &Target,
        unpacked: &Utf8Path,
    ) -> Option<Utf8PathBuf> {
        let build = &self.binaries.rust_build_meta;
        let path = &self.binaries.find(&package.id, target)?.binary_path;
        let mut bases = build
            .build_directory
            .iter()
            .chain([&build.target_directory]);
        Some(unpacked.join(bases.find_map(|base| path.strip_prefix(base).ok())?))
    }

    pub(crate) fn libraries(&self, unpacked: &Utf8Path) -> Vec<Utf8PathBuf> {
        let build = &self.binaries.rust_build_meta;
        let outputs = build
            .base_output_directories
            .iter()
            .flat_map(|folder| [folder.join("deps"), folder.clone()]);
        let standard = ["nextest/libdirs/target/0", "nextest/libdirs/host"].map(Utf8PathBuf::from);
        let all = build
            .linked_paths
            .iter()
            .cloned()
            .chain(outputs)
            .chain(standard);
        all.map(|folder| unpacked.join(folder)).collect()
    }

    /// Those that come from the package's build script and its programs.
    pub(crate) fn variables(
        &self,
        package: &Package,
        unpacked: &Utf8Path,
    ) -> Vec<(String, String)> {
        let build = &self.binaries.rust_build_meta;
        let mut variables = Vec::new();
        if let Some(script) = build.build_script_info.get(&package.id) {
            variables.extend(script.envs.clone());
        }
        if let Some(folder) = build.build_script_out_dirs.get(&package.id) {
            variables.push(("OUT_DIR".into(), unpacked.join(folder).into()));
        }
        for program in build
            .non_test_binaries
            .get(&package.id)
            .into_iter()
            .flatten()
            .filter(|program| program.kind == "bin-exe")
        {
            for start in ["CARGO", "NEXTEST"] {
                variables.push((
                    format!("{start}_BIN_EXE_{}", program.name),
                    unpacked.join(&program.path).into(),
                ));
            }
        }
        variables
    }
}
