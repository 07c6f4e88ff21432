//! Receives the events that GoogleTest sends to a socket, whatever has become of its printer.

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use shardwatch_watchdog::Lines;

/// The most that is read at once, so that a busy process cannot keep us.
const MOST_BYTES: u64 = 4 << 20;

pub(crate) struct Stream {
    listener: TcpListener,
    /// The process's own comes first. A closed one would kill a death test's process by SIGPIPE.
    connections: Vec<TcpStream>,
    lines: Lines,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Streamed {
    SuiteStart(String),
    /// With its name within the suite.
    TestStart(String),
    /// A failure or a skip, which look alike. `place` is a file and a line.
    Part {
        place: String,
        message: String,
    },
    TestEnd {
        has_passed: bool,
    },
}

impl Stream {
    pub(crate) fn listen() -> Option<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        listener.set_nonblocking(true).ok()?;
        Some(Self {
            listener,
            connections: Vec::new(),
            lines: Lines::default(),
        })
    }

    pub(crate) fn flag(&self) -> Option<String> {
        let address = self.listener.local_addr().ok()?;
        Some(format!("--gtest_stream_result_to={address}"))
    }

    /// What has come since the last call.
    pub(crate) fn receive(&mut self) -> Vec<Streamed> {
        while let Ok((connection, _)) = self.listener.accept() {
            if connection.set_nonblocking(true).is_ok() {
                self.connections.push(connection);
            }
        }
        let mut own = Vec::new();
        let mut is_first = true;
        self.connections.retain(|connection| {
            let mut bytes = Vec::new();
            // The error is that no more is there yet.
            let has_ended = connection.take(MOST_BYTES).read_to_end(&mut bytes).is_ok();
            if std::mem::take(&mut is_first) {
                own = bytes;
                return true;
            }
            !has_ended || !bytes.is_empty()
        });
        let lines = self.lines.push(&own).unwrap_or_default();
        let read = |line: &Vec<u8>| read(&String::from_utf8_lossy(line));
        lines.iter().filter_map(read).collect()
    }
}

fn read(line: &str) -> Option<Streamed> {
    let (event, fields) = line.strip_prefix("event=")?.split_once('&')?;
    let name = || fields.strip_prefix("name=").map(String::from);
    match event {
        "TestCaseStart" => name().map(Streamed::SuiteStart),
        "TestStart" => name().map(Streamed::TestStart),
        "TestEnd" => Some(Streamed::TestEnd {
            has_passed: fields.starts_with("passed=1"),
        }),
        "TestPartResult" => {
            let (place, message) = fields.strip_prefix("file=")?.split_once("&message=")?;
            Some(Streamed::Part {
                place: decoded(&place.replace("&line=", ":")),
                message: decoded(message),
            })
        }
        _ => None,
    }
}

/// GoogleTest escapes only these four.
fn decoded(text: &str) -> String {
    let escapes = [("%0A", "\n"), ("%3D", "="), ("%26", "&"), ("%25", "%")];
    let decode = |text: String, (escape, plain): (&str, &str)| text.replace(escape, plain);
    escapes.into_iter().fold(text.into(), decode)
}
