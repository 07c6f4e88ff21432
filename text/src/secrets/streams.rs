//! Secrets in output that comes in chunks, which can end anywhere.

use memchr::memmem;

use super::Secrets;

/// GitHub's workflow command. The rest of its line is a secret.
const ADD_MASK: &[u8] = b"::add-mask::";
const LONGEST_COMMAND: usize = 64 << 10;

/// Learns what one process tree asks to have masked.
pub struct MaskRequests {
    secrets: Secrets,
    /// The end of the output so far, if that may be the start of a command.
    unfinished: Vec<u8>,
}

impl MaskRequests {
    pub fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            unfinished: Vec::new(),
        }
    }

    pub fn read(&mut self, chunk: &[u8]) {
        let output = [&self.unfinished, chunk].concat();
        let (finished, unfinished) = output.split_at(start_of_unfinished_command(&output));
        self.learn_from(finished);
        self.unfinished = unfinished.to_vec();
    }

    /// The last line may have no end.
    pub fn finish(&mut self) {
        let last_line = std::mem::take(&mut self.unfinished);
        self.learn_from(&last_line);
    }

    fn learn_from(&self, output: &[u8]) {
        let mut rest = output;
        while let Some(start) = memmem::find(rest, ADD_MASK) {
            rest = &rest[start + ADD_MASK.len()..];
            let end = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
            let value = String::from_utf8_lossy(&rest[..end.min(LONGEST_COMMAND)]);
            let unescaped = value
                .replace("%0D", "\r")
                .replace("%0A", "\n")
                .replace("%25", "%");
            self.secrets.learn_nameless(&value);
            self.secrets.learn_nameless(&unescaped);
            rest = &rest[end..];
        }
    }
}

/// Masks output that is shown as it comes.
pub struct MaskedStream {
    secrets: Secrets,
    /// The end of the output so far, if that may be the start of a secret.
    held_back: Vec<u8>,
}

impl MaskedStream {
    pub fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            held_back: Vec::new(),
        }
    }

    /// What can be shown now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut output = [&self.held_back, chunk].concat();
        let end =
            start_of_unfinished_command(&output).min(self.start_of_unfinished_secret(&output));
        self.held_back = output.split_off(end);
        self.secrets.mask_bytes(&output).into_owned()
    }

    /// Where `output` ends in what may be the start of a secret. Its length if it does not.
    fn start_of_unfinished_secret(&self, output: &[u8]) -> usize {
        let known = self.secrets.known();
        let values = known.values.keys();
        let starts = values.map(|value| start_of_part(output, value.as_bytes()));
        starts.min().unwrap_or(output.len())
    }

    /// What has been held back.
    pub fn flush(&mut self) -> Vec<u8> {
        let rest = std::mem::take(&mut self.held_back);
        self.secrets.mask_bytes(&rest).into_owned()
    }
}

/// Where `output` ends in a part of `whole`. Its length if it does not.
fn start_of_part(output: &[u8], whole: &[u8]) -> usize {
    let earliest = output.len().saturating_sub(whole.len().saturating_sub(1));
    let mut starts = earliest..output.len();
    let start = starts.find(|start| whole.starts_with(&output[*start..]));
    start.unwrap_or(output.len())
}

fn start_of_unfinished_command(output: &[u8]) -> usize {
    let last_line = memchr::memrchr(b'\n', output).map_or(0, |end| end + 1);
    match memmem::find(&output[last_line..], ADD_MASK) {
        Some(offset) if output.len() - last_line - offset < LONGEST_COMMAND => last_line + offset,
        _ => start_of_part(output, ADD_MASK),
    }
}
