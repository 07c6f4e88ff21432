//! Carries what workers report to the controller, and its input to each new worker.
//!
//! Results go into a file that the controller reads at its own pace, so nothing waits for it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Seek, Write};

use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardwatch_watchdog::RequestPipe;

/// The number of a worker process, which xdist calls a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Node(u64);

#[derive(Default)]
pub(crate) struct Relay {
    /// It has no name until a controller is launched.
    results: Option<File>,
    bytes_written: u64,
    pub bytes_read: u64,
    /// The pipe to the controller, while there is one.
    requests: Option<RequestPipe>,
    is_given_up: bool,
    node_count: u64,
    /// By slot: its latest process.
    nodes: HashMap<usize, Node>,
    /// The nodes that wait for their input, with their slots.
    without_input: BTreeMap<Node, usize>,
    worker_inputs: HashMap<Node, String>,
    /// A write has failed where nobody could be told.
    error: Option<io::Error>,
}

impl Relay {
    pub(crate) fn add_node(
        &mut self,
        slot: usize,
        needs_worker_input: bool,
        scratch: &Utf8Path,
    ) -> io::Result<Node> {
        if self.results.is_none() && !self.is_given_up {
            self.results = Some(tempfile::tempfile_in(scratch)?);
        }
        self.node_count += 1;
        let node = Node(self.node_count);
        self.nodes.insert(slot, node);
        if needs_worker_input {
            self.without_input.insert(node, slot);
            self.ask_for_worker_input(node, slot)?;
        }
        Ok(node)
    }

    pub(crate) fn is_only_node(&self, node: Node) -> bool {
        node == Node(1) && self.node_count == 1
    }

    pub(crate) fn node_in(&self, slot: usize) -> Option<Node> {
        self.nodes.get(&slot).copied()
    }

    fn ask_for_worker_input(&self, node: Node, slot: usize) -> io::Result<()> {
        let Some(requests) = self.requests.as_ref() else {
            return Ok(());
        };
        let request = json!({"do": "worker-input", "node": node, "slot": slot});
        requests.send(&format!("{request}\n"))
    }

    pub(crate) fn put_worker_input(&mut self, node: Node, worker_input: String) {
        if self.without_input.remove(&node).is_some() {
            self.worker_inputs.insert(node, worker_input);
        }
    }

    /// It is empty if there is no controller to give one.
    pub(crate) fn take_worker_input(&mut self, node: Node) -> Option<String> {
        let worker_input = self.worker_inputs.remove(&node);
        worker_input.or_else(|| self.is_given_up.then(String::new))
    }

    /// A process has gone. If it did so in good order, it has left some `output` for plugins.
    pub(crate) fn remove_node(&mut self, node: Node, output: Option<String>) {
        self.worker_inputs.remove(&node);
        self.send(&json!({"do": "down", "node": node, "output": output}));
    }

    /// Makes the files of a new controller in `folder`. It will hear everything from the start.
    pub(crate) fn connect(&mut self, folder: &Utf8Path) -> io::Result<()> {
        let mut named = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(folder.join("results"))?;
        if let Some(earlier) = &mut self.results {
            earlier.rewind()?;
            io::copy(earlier, &mut named)?;
        }
        self.results = Some(named);
        self.requests = Some(RequestPipe::create(&folder.join("requests"))?);
        for (node, slot) in &self.without_input {
            self.ask_for_worker_input(*node, *slot)?;
        }
        Ok(())
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub(crate) fn give_up(&mut self) {
        self.is_given_up = true;
        self.results = None;
        self.requests = None;
    }

    /// A failure shows in the next `check`.
    pub(crate) fn send(&mut self, message: &Value) {
        let Some(results) = &mut self.results else {
            return;
        };
        let line = format!("{message}\n");
        self.bytes_written += line.len() as u64;
        if let Err(error) = results.write_all(line.as_bytes()) {
            self.error.get_or_insert(error);
            self.give_up();
        }
    }

    /// Answers the controller's `ready`.
    pub(crate) fn let_controller_begin(&self) {
        if let Some(requests) = self.requests.as_ref() {
            let _ = requests.send("begin\n");
        }
    }

    /// Has the controller look at its results now, and not after its usual pause.
    pub(crate) fn wake_controller(&self) {
        if let Some(requests) = self.requests.as_ref() {
            let _ = requests.send("\n");
        }
    }

    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    pub(crate) fn has_work_for_controller(&self) -> bool {
        self.bytes_read < self.bytes_written || !self.without_input.is_empty()
    }
}
