//! Cuts a stream of messages into lines, in bounded memory.

/// The longest message from a process: one message may list a million names.
const MAX_MESSAGE: usize = 64 << 20;

/// The line that is not complete yet.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// The lines that `bytes` completes, without their ends.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend_from_slice(piece);
            if self.0.len() > MAX_MESSAGE {
                self.0 = Vec::new();
                return Err(format!(
                    "sent an event larger than the limit of {} MiB",
                    MAX_MESSAGE >> 20
                ));
            }
            if self.0.pop_if(|last| *last == b'\n').is_some() {
                lines.push(std::mem::take(&mut self.0));
            }
        }
        Ok(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_message_is_refused() {
        let mut lines = Lines::default();
        let chunk = vec![b'x'; 1 << 20];
        let accepted = std::iter::repeat_with(|| lines.push(&chunk))
            .take(300)
            .take_while(Result::is_ok)
            .count();
        assert_eq!(accepted, MAX_MESSAGE >> 20);
    }
}
