//! Works out which processes descend from a keeper, by looking at the system's table now and then.
//!
//! A process is a member if its parent was one, if it is in a member's session, or if it has
//! inherited the keeper's variable or the tree's output. So it escapes only if it starts a session,
//! has a parent that no look has seen, has dropped or hidden its variables, and writes elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::RawFd;

use crate::sys::posix::talk::Member;
use crate::sys::{Pid, inspect};

pub(super) trait Table {
    fn pids(&self) -> Vec<Pid>;
    /// `None` if the process has ended.
    fn row(&self, pid: Pid) -> Option<Row>;
    /// `variable` is a name with its value.
    fn has_variable(&self, pid: Pid, variable: &str) -> bool;
    /// Whether `pipe` is its standard output or standard error.
    fn writes_to(&self, pid: Pid, pipe: PipeId) -> bool;
}

/// No two pipes that are open have the same.
pub(super) type PipeId = (u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub pid: Pid,
    /// No other process ever has it, and a later one has a higher one.
    pub identity: u64,
    /// On macOS it stays the same when the parent dies, until the process starts another program.
    pub parent_identity: u64,
    pub session: Pid,
}

pub(super) struct Tracker {
    keeper: Member,
    /// The members at the last look, by identity.
    living: BTreeMap<u64, Pid>,
    /// The identities of the keeper and of all that have been members.
    ever: HashSet<u64>,
    /// The sessions that had members at the last look.
    sessions: HashSet<Pid>,
    /// Processes that were found to be no members. They are not looked at again.
    strangers: HashMap<Pid, Row>,
    output: Option<PipeId>,
}

impl Tracker {
    /// `None` if the keeper has ended.
    pub(super) fn new(keeper: Pid, table: &impl Table) -> Option<Self> {
        let identity = table.row(keeper)?.identity;
        Some(Self {
            keeper: Member {
                pid: keeper,
                identity,
            },
            living: BTreeMap::new(),
            ever: HashSet::from([identity]),
            sessions: HashSet::from([keeper]),
            strangers: HashMap::new(),
            output: None,
        })
    }

    /// `output` is our descriptor for the end that the tree writes to. It must be taken back before
    /// the pipe is closed, since a later pipe may then be mistaken for it.
    pub(super) fn set_output(&mut self, output: Option<RawFd>) {
        let own = std::process::id() as Pid;
        self.output = output.and_then(|output| inspect::file_identity(own, output));
    }

    /// The variable that the keeper gives its commands, with the value 1. Each keeper's has another
    /// name, so a shardwatch that a test runs does not replace it.
    pub(super) fn variable(&self) -> String {
        format!("SHARDWATCH_KEEPER_{}", self.keeper.identity)
    }

    /// The members at the last look, parents first.
    pub(super) fn members(&self) -> Vec<Pid> {
        self.living.values().copied().collect()
    }

    /// Takes another tracker's word for a member.
    pub(super) fn add(&mut self, member: Member) {
        if self.ever.insert(member.identity) {
            self.living.insert(member.identity, member.pid);
            // Its children are among them, if we missed it.
            self.strangers.clear();
        }
    }

    /// Brings the members up to date, and returns the new ones.
    pub(super) fn look(&mut self, table: &impl Table) -> Vec<Member> {
        let pids: HashSet<Pid> = table.pids().into_iter().collect();
        self.strangers.retain(|pid, _| pids.contains(pid));
        let mut rows: Vec<Row> = pids
            .iter()
            .filter(|pid| !self.strangers.contains_key(pid))
            .filter_map(|pid| table.row(*pid))
            .collect();
        // So each parent is judged before its children.
        rows.sort_by_key(|row| row.identity);

        let mut found = Vec::new();
        let mut sessions = HashSet::new();
        self.living.clear();
        for row in rows {
            if !self.is_member(row, table) {
                self.strangers.insert(row.pid, row);
                // If a session of ours had this number, it has ended.
                self.sessions.remove(&row.pid);
                continue;
            }
            sessions.insert(row.session);
            self.sessions.insert(row.session);
            if row.identity == self.keeper.identity {
                continue;
            }
            self.living.insert(row.identity, row.pid);
            if self.ever.insert(row.identity) {
                found.push(Member {
                    pid: row.pid,
                    identity: row.identity,
                });
            }
        }
        self.sessions = sessions;
        found
    }

    fn is_member(&self, row: Row, table: &impl Table) -> bool {
        if row.identity < self.keeper.identity {
            return false;
        }
        let joins_a_session = row.session != row.pid && self.sessions.contains(&row.session);
        self.ever.contains(&row.identity)
            || self.ever.contains(&row.parent_identity)
            || joins_a_session
            || (!self.is_in_an_older_session(row) && self.has_inherited(row.pid, table))
    }

    fn has_inherited(&self, pid: Pid, table: &impl Table) -> bool {
        self.output.is_some_and(|pipe| table.writes_to(pid, pipe))
            || table.has_variable(pid, &format!("{}=1", self.variable()))
    }

    /// A server such as a compiler's cache gives its own children its clients' variables and output.
    fn is_in_an_older_session(&self, row: Row) -> bool {
        let mut strangers = self.strangers.values();
        strangers.any(|other| other.session == row.session && other.identity < self.keeper.identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEPER: Pid = 2;
    /// So few that they are soon used again.
    const LAST_PID: Pid = 24;

    #[derive(Clone)]
    struct Process {
        row: Row,
        has_variable: bool,
        descends: bool,
    }

    /// Forks, exits and starts sessions as macOS does.
    struct World {
        processes: Vec<Process>,
        identities: u64,
    }

    impl Table for World {
        fn pids(&self) -> Vec<Pid> {
            self.processes.iter().map(|one| one.row.pid).collect()
        }

        fn row(&self, pid: Pid) -> Option<Row> {
            let mut rows = self.processes.iter().map(|one| one.row);
            rows.find(|row| row.pid == pid)
        }

        fn has_variable(&self, pid: Pid, _variable: &str) -> bool {
            let mut processes = self.processes.iter();
            processes.any(|one| one.row.pid == pid && one.has_variable)
        }

        fn writes_to(&self, _pid: Pid, _pipe: PipeId) -> bool {
            false
        }
    }

    impl World {
        fn new() -> Self {
            let leader = |pid: Pid| Process {
                row: Row {
                    pid,
                    identity: pid as u64,
                    parent_identity: 1,
                    session: pid,
                },
                has_variable: pid == KEEPER,
                descends: pid == KEEPER,
            };
            Self {
                processes: vec![leader(1), leader(KEEPER)],
                identities: KEEPER as u64,
            }
        }

        /// `taken` are ids that are not to be used yet.
        fn step(&mut self, random: &mut fastrand::Rng, taken: &HashSet<Pid>, hides: bool) {
            let chosen = random.usize(..self.processes.len());
            if chosen > 1 && random.bool() {
                self.processes.remove(chosen);
                return;
            }
            let pid = random.i32(KEEPER + 1..=LAST_PID);
            let mut rows = self.processes.iter().map(|one| one.row);
            if taken.contains(&pid) || rows.any(|row| row.pid == pid || row.session == pid) {
                return;
            }
            self.identities += 1;
            let mut child = self.processes[chosen].clone();
            child.row.parent_identity = child.row.identity;
            child.row.identity = self.identities;
            child.row.pid = pid;
            if random.bool() {
                child.row.session = pid;
            }
            child.has_variable &= !(hides && random.bool());
            self.processes.push(child);
        }

        fn descendants(&self) -> Vec<Pid> {
            let own = self.processes[2..].iter().filter(|one| one.descends);
            own.map(|one| one.row.pid).collect()
        }
    }

    /// Returns how often a descendant was missed. No stranger may ever be taken for one.
    fn misses(steps_between_looks: usize, hides_variables: bool) -> usize {
        let mut misses = 0;
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut world = World::new();
            let mut tracker = Tracker::new(KEEPER, &world).unwrap();
            let mut taken = HashSet::new();
            for _ in 0..60 {
                for _ in 0..steps_between_looks {
                    // The system does not go through all its ids between two looks.
                    taken.extend(world.pids());
                    world.step(&mut random, &taken, hides_variables);
                }
                taken.clear();
                tracker.look(&world);
                let members = tracker.members();
                let descendants = world.descendants();
                let are_ours = members.iter().all(|pid| descendants.contains(pid));
                assert!(are_ours, "seed {seed}: {members:?} in {descendants:?}");
                misses += descendants.len() - members.len();
            }
        }
        misses
    }

    #[test]
    fn nothing_escapes_that_keeps_its_variables() {
        assert_eq!(misses(8, false), 0);
    }

    #[test]
    fn nothing_escapes_whose_parent_was_seen() {
        assert_eq!(misses(1, true), 0);
    }

    #[test]
    fn a_servers_child_that_was_handed_the_variable_is_a_stranger() {
        let mut world = World::new();
        let mut child = world.processes[0].clone();
        child.row.pid = 3;
        child.row.identity = 3;
        child.has_variable = true;
        world.processes.push(child);
        let mut tracker = Tracker::new(KEEPER, &world).unwrap();
        assert_eq!(tracker.look(&world), []);
    }

    #[test]
    fn no_stranger_is_taken_even_where_members_escape() {
        assert!(misses(8, true) > 0);
    }
}
