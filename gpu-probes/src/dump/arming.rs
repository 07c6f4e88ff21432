//! The variables that make a process's driver write a dump, and the files that come of them.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// A dump without the device's memory is small, and has none of the test's data.
const LIGHT: &str = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,\
                     skip_local_memory,skip_constbank_memory";
const CUDA_EXTENSION: &str = "nvcudmp";
const AGENT_FILE: &str = "librocm-debug-agent.so.2";
const AGENT_OUTPUT: &str = "waves.txt";
/// A driver has been seen to miss a short write to its pipe.
const TRIGGER_BYTES: usize = 1 << 20;

/// Where the processes of one tree leave their dumps.
pub struct DumpFolder(pub PathBuf);

impl DumpFolder {
    /// With these, a fault writes a dump and aborts its process.
    pub fn variables(&self) -> Vec<(String, String)> {
        let file = |name: &str| self.0.join(name).to_string_lossy().into_owned();
        let mut variables = vec![
            ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1".into()),
            ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1".into()),
            // That text is how the abort is known for a fault.
            ("CUDA_COREDUMP_SHOW_PROGRESS", "1".into()),
            ("CUDA_COREDUMP_GENERATION_FLAGS", LIGHT.into()),
            ("CUDA_COREDUMP_FILE", file(&format!("%p.{CUDA_EXTENSION}"))),
            ("CUDA_COREDUMP_PIPE", file("%p.pipe")),
        ];
        if let Some(agent) = debug_agent() {
            variables.extend([
                ("HSA_TOOLS_LIB", agent.to_string_lossy().into_owned()),
                ("HSA_ENABLE_DEBUG", "1".into()),
                (
                    "ROCM_DEBUG_AGENT_OPTIONS",
                    format!("--output={}", file(AGENT_OUTPUT)),
                ),
            ]);
        }
        let owned = variables.into_iter();
        owned.map(|(name, value)| (name.into(), value)).collect()
    }

    /// The pipe of a process that has started CUDA. See `trigger`.
    pub fn pipe_of(&self, process: u32) -> Option<PathBuf> {
        Some(self.0.join(format!("{process}.pipe"))).filter(|pipe| pipe.exists())
    }

    /// Each dump, with its process if its name tells that.
    pub fn dumps(&self) -> Vec<(PathBuf, Option<u32>)> {
        let mut dumps = Vec::new();
        for entry in std::fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_dump = path.extension() == Some(CUDA_EXTENSION.as_ref());
            let has_text = entry.metadata().is_ok_and(|file| file.len() > 0);
            if is_dump || (is_of_debug_agent(&path) && has_text) {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                let process = stem.parse().ok();
                dumps.push((path, process));
            }
        }
        dumps.sort();
        dumps
    }
}

/// Has the process at the `pipe` write its dump and abort. This may block until it has.
pub fn trigger(pipe: &Path) {
    if let Ok(mut pipe) = File::options().write(true).open(pipe) {
        let _ = pipe.write_all(&vec![0; TRIGGER_BYTES]);
    }
}

/// ROCm's debug agent, if it is installed. It writes its text at a fault, and on SIGQUIT.
pub fn debug_agent() -> Option<PathBuf> {
    let rocm = std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into());
    Some(Path::new(&rocm).join("lib").join(AGENT_FILE)).filter(|agent| agent.is_file())
}

/// Whether a `library` on a thread's stack shows that its process has the agent.
pub fn is_debug_agent(library: &str) -> bool {
    library.contains(AGENT_FILE)
}

pub(super) fn is_of_debug_agent(dump: &Path) -> bool {
    dump.extension() == Path::new(AGENT_OUTPUT).extension()
}
