//! Holds what a process writes, in bounded memory.

use std::rc::Rc;

use regex::bytes::Regex;

const HEAD: usize = 32 << 10;
const TAIL: usize = 96 << 10;
/// How far a match may reach across a cut, and how much of its line is kept on each side.
const REACH: usize = 512;

/// The head and tail of some output, and from the rest the last line that matches each of a lane's
/// patterns.
#[derive(Clone)]
pub struct Capture {
    watched: Rc<[Regex]>,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The bytes just before `tail`, once some were dropped.
    edge: Vec<u8>,
    dropped: usize,
    /// By pattern: where the line was, and the line.
    kept: Vec<Option<(usize, Vec<u8>)>>,
}

impl Capture {
    pub fn new(watched: Rc<[Regex]>) -> Self {
        Self {
            watched,
            head: Vec::new(),
            tail: Vec::new(),
            edge: Vec::new(),
            dropped: 0,
            kept: Vec::new(),
        }
    }

    pub fn unwatched() -> Self {
        Self::new(Rc::new([]))
    }

    /// An empty capture that watches for the same patterns.
    pub fn fresh(&self) -> Self {
        Self::new(self.watched.clone())
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at((HEAD - self.head.len()).min(bytes.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * TAIL {
            self.drop_middle(self.tail.len() - TAIL);
        }
    }

    fn drop_middle(&mut self, count: usize) {
        if !self.watched.is_empty() {
            let before = if self.dropped == 0 {
                &self.head[HEAD - REACH..]
            } else {
                &self.edge
            };
            let window = [before, &self.tail[..count + REACH]].concat();
            self.kept.resize(self.watched.len(), None);
            for (pattern, kept) in self.watched.iter().zip(&mut self.kept) {
                let Some(found) = pattern.find_iter(&window).last() else {
                    continue;
                };
                let from = found.start().saturating_sub(REACH);
                let to = (found.end() + REACH).min(window.len());
                let from = memchr::memrchr(b'\n', &window[from..found.start()])
                    .map_or(from, |at| from + at + 1);
                let to = memchr::memchr(b'\n', &window[found.end()..to])
                    .map_or(to, |at| found.end() + at);
                *kept = Some((
                    self.dropped + found.start(),
                    window[from..to.min(from + TAIL)].to_vec(),
                ));
            }
            self.edge = self.tail[count - REACH..count].to_vec();
        }
        self.tail.drain(..count);
        self.dropped += count;
    }

    /// Everything so far, as text, without taking it.
    pub fn peek(&self) -> String {
        self.clone().take()
    }

    /// Everything so far, as text. The capture starts afresh.
    pub fn take(&mut self) -> String {
        let Self {
            mut head,
            tail,
            dropped,
            mut kept,
            ..
        } = std::mem::replace(self, self.fresh());
        if dropped > 0 {
            head.extend(format!("\n[… {dropped} bytes left out …]\n").bytes());
            kept.sort();
            for (_, line) in kept.into_iter().flatten() {
                head.extend([&line, "\n[…]\n".as_bytes()].concat());
            }
        }
        head.extend(tail);
        String::from_utf8_lossy(&head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watched_line_survives_a_flood_wherever_it_falls() {
        let mut random = fastrand::Rng::with_seed(1);
        let watched = Rc::new([Regex::new("DEVICE_LOST").unwrap()]);
        let near_cuts =
            (0..12).flat_map(|back| [HEAD - back, HEAD + TAIL - back, HEAD + 2 * TAIL - back]);
        for position in near_cuts.chain([0, 400_000, 850_000]) {
            let mut bytes = b"noise\n".repeat(170_000);
            bytes[position..position + 11].copy_from_slice(b"DEVICE_LOST");
            let mut capture = Capture::new(watched.clone());
            for chunk in bytes.chunks(random.usize(1..70_000)) {
                capture.push(chunk);
            }
            let text = capture.take();
            assert!(
                text.contains("DEVICE_LOST") && text.len() < HEAD + 2 * TAIL + 2048,
                "at {position}"
            );
        }
    }
}
