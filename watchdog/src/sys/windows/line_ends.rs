//! Turns each CRLF of a stream into LF, so that no reader of output need know of Windows.

#[derive(Default)]
pub(super) struct LineEnds {
    /// The last piece ended in a CR, which is held back until the next byte is known.
    owes_return: bool,
}

impl LineEnds {
    pub(super) fn convert(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut converted = Vec::with_capacity(piece.len() + 1);
        for &byte in piece {
            if self.owes_return && byte != b'\n' {
                converted.push(b'\r');
            }
            self.owes_return = byte == b'\r';
            if !self.owes_return {
                converted.push(byte);
            }
        }
        converted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_wherever_the_stream_is_cut() {
        let stream = b"a\r\nb\rc\r\r\n\n";
        for cut in 0..stream.len() {
            let mut line_ends = LineEnds::default();
            let pieces = [&stream[..cut], &stream[cut..]].map(|piece| line_ends.convert(piece));
            assert_eq!(pieces.concat(), b"a\nb\rc\r\n\n", "cut at {cut}");
        }
    }
}
