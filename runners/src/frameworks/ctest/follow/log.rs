//! Reads each test's output from ctest's log, where it is before the test's result is printed.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use camino::{Utf8Path, Utf8PathBuf};

/// A longer line is read in pieces.
const LONGEST_LINE: u64 = 1 << 20;
const END: &[u8] = b"<end of output>\n";

pub(super) struct Log(BufReader<File>);

pub(super) fn folder(build_folder: &Utf8Path) -> Utf8PathBuf {
    build_folder.join("Testing/Temporary")
}

impl Log {
    /// The latest log. Its name has a suffix while ctest writes it, and a tag under `-T Test`.
    pub(super) fn open(build_folder: &Utf8Path) -> Option<Self> {
        let is_log = |name: &str| name.starts_with("LastTest.log") || name.starts_with("LastTest_");
        let entries = folder(build_folder).read_dir_utf8().ok()?.flatten();
        let logs = entries.filter(|entry| is_log(entry.file_name()));
        let latest = logs.max_by_key(|entry| {
            let modified = entry.metadata().and_then(|facts| facts.modified());
            (modified.ok(), entry.file_name().contains(".tmp"))
        })?;
        Some(Self(BufReader::new(File::open(latest.path()).ok()?)))
    }

    /// Hands `take` each line that the test has printed. Earlier tests' entries are passed over,
    /// unless the log has none for this one.
    pub(super) fn read_output(
        &mut self,
        number: usize,
        name: &str,
        mut take: impl FnMut(&[u8]),
    ) -> Option<()> {
        let start = format!("{number}/");
        let end = format!(" Test: {name}\n");
        let before = self.0.stream_position().ok()?;
        let is_heading =
            |line: &[u8]| line.starts_with(start.as_bytes()) && line.ends_with(end.as_bytes());
        if self.skip_past(is_heading).is_none() {
            self.0.seek(SeekFrom::Start(before)).ok()?;
            return None;
        }
        self.skip_past(|line| line == b"Output:\n")?;
        self.line()?;
        loop {
            let line = self.line()?;
            let last = line.strip_suffix(END);
            take(last.unwrap_or(&line));
            if last.is_some() {
                return Some(());
            }
        }
    }

    fn skip_past(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Option<()> {
        while !is_wanted(&self.line()?) {}
        Some(())
    }

    fn line(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        let mut reader = (&mut self.0).take(LONGEST_LINE);
        reader.read_until(b'\n', &mut line).ok()?;
        if line.ends_with(b"\r\n") {
            line.remove(line.len() - 2);
        }
        (!line.is_empty()).then_some(line)
    }
}
