//! Reads a command line's words, and takes options out while the others stay as they are.

use camino::Utf8Path;

/// What follows an option's name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Value {
    None,
    /// It is attached with `=`, or else the next word.
    Required,
    /// It is attached, perhaps with no `=` as in `-j4`, or else the next word if that is a number.
    Number,
}

/// Removes each option that has one of these `names`, and returns their values in order. One with
/// no value gives an empty text.
pub(crate) fn take(words: &mut Vec<String>, names: &[&str], kind: Value) -> Vec<String> {
    let is_number = |text: &str| text.parse::<i64>().is_ok();
    let mut values = Vec::new();
    let mut rest = std::mem::take(words).into_iter().peekable();
    while let Some(word) = rest.next() {
        let after_name = |name: &&str| {
            let after = word.strip_prefix(name)?;
            let is_joined = kind == Value::Number && is_number(after);
            (after.is_empty() || after.starts_with('=') || is_joined).then_some(after)
        };
        let value = match names.iter().find_map(after_name) {
            None => {
                words.push(word);
                continue;
            }
            Some("") => rest.next_if(|next| {
                kind == Value::Required || (kind == Value::Number && is_number(next))
            }),
            Some(attached) => Some(attached.strip_prefix('=').unwrap_or(attached).to_owned()),
        };
        values.push(value.unwrap_or_default());
    }
    values
}

/// The last value of an option that must have one.
pub(crate) fn take_last(words: &mut Vec<String>, names: &[&str]) -> Option<String> {
    take(words, names, Value::Required).pop()
}

/// Removes an option that has no value, and says whether it was there.
pub(crate) fn take_switch(words: &mut Vec<String>, names: &[&str]) -> bool {
    !take(words, names, Value::None).is_empty()
}

/// The values that `take` would return.
pub(crate) fn values(words: &[String], names: &[&str], kind: Value) -> Vec<String> {
    take(&mut words.to_vec(), names, kind)
}

/// The name of the program that `word` would start.
pub(crate) fn program_name(word: &str) -> &str {
    let path = Utf8Path::new(word);
    let is_suffix = |end: &str| ["exe", "bat", "cmd"].contains(&&*end.to_lowercase());
    if cfg!(windows) && path.extension().is_some_and(is_suffix) {
        path.file_stem().unwrap_or(word)
    } else {
        path.file_name().unwrap_or(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_goes_with_its_value_and_with_nothing_else() {
        for (line, kind, values, rest) in [
            ("a -j 4 b -j5 --jobs=6", Value::Number, "4,5,6", "a b"),
            ("-j -R x -jx", Value::Number, "", "-R x -jx"),
            (
                "--jobs -1 --jobs-per 2",
                Value::Required,
                "-1",
                "--jobs-per 2",
            ),
            ("-j 4", Value::None, "", "4"),
        ] {
            let mut words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(
                take(&mut words, &["-j", "--jobs"], kind).join(","),
                values,
                "{line}"
            );
            assert_eq!(words.join(" "), rest, "{line}");
        }
    }
}
