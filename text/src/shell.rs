//! Quotes words for a shell.

/// One line in which each word stays one word, whatever it holds.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

fn quote(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "/.:_-+,=@".contains(c))
    {
        word.into()
    } else if word.contains(char::is_control) {
        // The only quoting that keeps a control character off the terminal and the line in one
        // piece.
        let escaped = word.bytes().map(|byte| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).into()
            } else {
                format!("\\x{byte:02x}")
            }
        });
        format!("$'{}'", escaped.collect::<String>())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
