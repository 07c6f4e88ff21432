//! Quotes words for PowerShell.

use crate::secrets::marks::{Piece, pieces};

/// PowerShell takes each of these for an apostrophe.
const APOSTROPHES: [char; 5] = ['\'', '‘', '’', '‚', '‛'];

pub(crate) fn words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let shown = |word: &str| {
        if is_plain(word) {
            word.into()
        } else {
            quote(word)
        }
    };
    let words: Vec<String> = words.into_iter().map(|word| shown(word.as_ref())).collect();
    words.join(" ")
}

pub(crate) fn command(
    variables: &[(String, String)],
    command: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let mut line = String::new();
    for (name, value) in variables {
        line += &format!(
            "Set-Item {} {}; ",
            words([format!("env:{name}")]),
            quote(value)
        );
    }
    let command = words(command);
    // A line that starts with a quoted word only prints it.
    if command.starts_with(['\'', '"']) {
        line += "& ";
    }
    line + &command
}

fn is_plain(word: &str) -> bool {
    // It cuts `-Dname.x` and `-k:v` in two.
    let is_cut = word.starts_with('-') && !word.starts_with("--") && word.contains(['.', ':']);
    let is_plain_character = |c: char| c.is_alphanumeric() || r"/\.:_-+=".contains(c);
    !word.is_empty() && !is_cut && word.chars().all(is_plain_character)
}

fn quote(word: &str) -> String {
    let mut quoted = String::new();
    let pieces = pieces(word);
    if word.contains(char::is_control) || !matches!(pieces[..], [Piece::Text(_)]) {
        // The only quoting that keeps a control character off the terminal and the line in one
        // piece, and that can name a secret variable.
        for piece in pieces {
            match piece {
                Piece::Text(text) => quoted.extend(text.chars().map(between_double_quotes)),
                Piece::Variable(name) => quoted += &format!("${{env:{name}}}"),
            }
        }
        return format!("\"{quoted}\"");
    }
    for character in word.chars() {
        quoted.push(character);
        if APOSTROPHES.contains(&character) {
            quoted.push(character);
        }
    }
    format!("'{quoted}'")
}

fn between_double_quotes(character: char) -> String {
    if character.is_alphanumeric() || " /.:_-+=".contains(character) {
        return character.into();
    }
    let mut buffer = [0; 2];
    let units = character.encode_utf16(&mut buffer).iter();
    units.map(|unit| format!("$([char]{unit})")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_stays_one_word_and_runs_nothing() {
        for (word, shown) in [
            (r"C:\src\test_a.py::test_b", r"C:\src\test_a.py::test_b"),
            ("--test-timeout=1.5s", "--test-timeout=1.5s"),
            ("-Dname.x", "'-Dname.x'"),
            ("a,b", "'a,b'"),
            ("@list", "'@list'"),
            ("", "''"),
            ("KEY=***$KEY***", "\"KEY=${env:KEY}\""),
            ("t[$(rm x); `y`]", "'t[$(rm x); `y`]'"),
            ("it's ‘so’", "'it''s ‘‘so’’'"),
            ("a\n$b", "\"a$([char]10)$([char]36)b\""),
        ] {
            assert_eq!(words([word]), shown);
        }
    }

    #[test]
    fn a_quoted_program_is_called_after_its_variables_are_set() {
        let variables = [("MODE".into(), "a b".into())];
        assert_eq!(
            command(&variables, [r"C:\My Tools\run.exe", "x"]),
            r"Set-Item env:MODE 'a b'; & 'C:\My Tools\run.exe' x"
        );
    }
}
