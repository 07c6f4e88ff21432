//! Asks NCCL which ranks lag. Since version 2.24, a thread in each rank answers that over TCP.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

/// The counts of a job that is only slow differ between two answers this far apart.
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(300);
const MOST_BYTES: u64 = 64 << 10;

/// Where one job's ranks answer.
#[derive(Clone)]
pub struct Collectives {
    pub address: String,
}

impl Collectives {
    /// Tells NCCL the address.
    pub const VARIABLE: &str = "NCCL_RAS_ADDR";

    /// Jobs on one host would share NCCL's usual port, and one would answer for another.
    pub fn on_a_free_port() -> Option<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        let address = listener.local_addr().ok()?.to_string();
        Some(Self { address })
    }

    /// What NCCL finds amiss, if anything and if it answers. This blocks for as long as NCCL does.
    pub fn complaints(&self) -> Option<String> {
        let first = self.ask()?;
        std::thread::sleep(BETWEEN_QUESTIONS);
        let second = self.ask()?;
        let steady: Vec<_> = entries(&second)
            .filter(|entry| first.contains(entry))
            .collect();
        (!steady.is_empty()).then(|| steady.join("\n"))
    }

    fn ask(&self) -> Option<String> {
        let mut stream = TcpStream::connect(&self.address).ok()?;
        stream.write_all(b"VERBOSE STATUS\n").ok()?;
        let mut answer = String::new();
        stream.take(MOST_BYTES).read_to_string(&mut answer).ok()?;
        Some(answer)
    }
}

/// The paragraphs under the headings `Errors` and `Warnings`, which come last.
fn entries(answer: &str) -> impl Iterator<Item = &str> {
    let is_heading = |text: &&str| text.starts_with("Errors\n=") || text.starts_with("Warnings\n=");
    let paragraphs = answer.split("\n\n").map(|text| text.trim_matches('\n'));
    paragraphs
        .skip_while(move |text| !is_heading(text))
        .filter(move |text| !is_heading(text) && !text.is_empty())
}
