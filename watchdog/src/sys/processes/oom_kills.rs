//! Counts the processes that the kernel has killed for want of memory.

use std::fs;
use std::path::{Path, PathBuf};

const CGROUPS: &str = "/sys/fs/cgroup";
/// The root cgroup has no counter of its own, since it is the whole machine.
const WHOLE_MACHINE: &str = "/proc/vmstat";

/// The counter of the nearest cgroup that has one. It covers us and all that we start.
pub struct OomKills(Option<PathBuf>);

impl OomKills {
    pub fn find() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self(
            candidates(&memberships)
                .into_iter()
                .find(|file| read(file).is_some()),
        )
    }

    /// Stays 0 where there is no counter.
    pub fn count(&self) -> u64 {
        self.0.as_deref().and_then(read).unwrap_or(0)
    }
}

/// The files that may hold the counter, nearest first. A container may see only the end of its
/// cgroup's path.
fn candidates(memberships: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (top, name) = if controllers.is_empty() {
            (PathBuf::from(CGROUPS), "memory.events")
        } else if controllers
            .split(',')
            .any(|controller| controller == "memory")
        {
            (Path::new(CGROUPS).join("memory"), "memory.oom_control")
        } else {
            continue;
        };
        files.extend(
            Path::new(group.trim_start_matches('/'))
                .ancestors()
                .map(|above| top.join(above).join(name)),
        );
    }
    if memberships.trim() == "0::/" {
        files.push(WHOLE_MACHINE.into());
    }
    files
}

fn read(file: &Path) -> Option<u64> {
    fs::read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_counter_comes_first_in_either_layout_of_cgroups() {
        for (memberships, wanted) in [
            (
                "0::/ci\n",
                &[
                    "/sys/fs/cgroup/ci/memory.events",
                    "/sys/fs/cgroup/memory.events",
                ][..],
            ),
            ("0::/\n", &["/sys/fs/cgroup/memory.events", WHOLE_MACHINE]),
            (
                "5:pids:/a\n4:memory:/b\n",
                &[
                    "/sys/fs/cgroup/memory/b/memory.oom_control",
                    "/sys/fs/cgroup/memory/memory.oom_control",
                ],
            ),
        ] {
            assert_eq!(
                candidates(memberships),
                wanted.iter().map(PathBuf::from).collect::<Vec<_>>()
            );
        }
    }
}
