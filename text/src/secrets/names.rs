//! Says which variables hold secrets, and finds assignments in a command line.

/// A shorter value, such as `true` or `1`, is a switch.
const SHORTEST_SECRET: usize = 6;

/// A name is secret if one of its words ends in one of these.
const SECRET_ENDINGS: [&str; 11] = [
    "ACCESSKEY",
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "TOKEN",
    "WEBHOOK",
];
/// These end too many other words, so they count only as words of their own.
const SECRET_WORDS: [&str; 8] = [
    "AUTH",
    "AUTHORIZATION",
    "COOKIE",
    "DSN",
    "JWT",
    "KEY",
    "PASS",
    "PAT",
];
/// With one of these as its last word, a name says something about a secret and holds none.
const HARMLESS_LAST_WORDS: [&str; 10] = [
    "DIR", "ENABLED", "FILE", "METHOD", "MODE", "NAME", "PATH", "SOCK", "TYPE", "USER",
];

pub(super) fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphabetic()).collect();
    let is_secret = |word: &&str| {
        SECRET_WORDS.contains(word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    let is_secret = |word: &&str| is_secret(word) || (*word == "PWD" && words.len() > 1);
    let is_harmless = name.ends_with("CACHE_KEY")
        || words
            .last()
            .is_some_and(|last| HARMLESS_LAST_WORDS.contains(last));
    value.trim().len() >= SHORTEST_SECRET && words.iter().any(is_secret) && !is_harmless
}

/// The password in a value such as `postgres://user:password@host`, whatever its variable's name.
pub(super) fn password_in_url(value: &str) -> Option<&str> {
    let (_, address) = value.split_once("://")?;
    let (login, _) = address.split('/').next()?.rsplit_once('@')?;
    let (_, password) = login.split_once(':')?;
    (password.len() >= SHORTEST_SECRET).then_some(password)
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Each `NAME=value` in one word of a command line. The word may be a script, as after `sh -c`.
pub(super) fn assignments(word: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    for (at, _) in word.match_indices('=') {
        let before = word[..at].trim_end_matches(is_name_character);
        let name = &word[before.len()..at];
        let rest = &word[at + 1..];
        // `--key=value` is an option, and `$OTHER` is not the value yet.
        let is_an_option = before.ends_with('-');
        if name.is_empty() || is_an_option || rest.trim_start_matches('"').starts_with('$') {
            continue;
        }
        let in_a_script = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => rest[1..].split(quote).next(),
            _ => rest.split([' ', '\t', '\n', ';', '&', '|']).next(),
        };
        found.extend(in_a_script.map(|value| (name, value)));
        if before.is_empty() {
            found.push((name, rest));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words() {
        for (name, value, is_secret) in [
            ("HF_TOKEN", "made-up-value", true),
            ("PGPASSWORD", "made-up-value", true),
            ("AWS_SECRET_ACCESS_KEY", "made-up-value", true),
            ("wandb_api_key2", "made-up-value", true),
            ("USE_AUTH_TOKEN", "true", false),
            ("TOKENIZERS_PARALLELISM", "disabled", false),
            ("MAX_TOKENS", "1000000", false),
            ("SSH_AUTH_SOCK", "/run/agent", false),
            ("MYSQL_PWD", "made-up-value", true),
            ("PWD", "made-up-value", false),
            ("CACHE_KEY", "made-up-value", false),
            ("MONKEY", "made-up-value", false),
            ("GIT_AUTHOR_EMAIL", "made-up-value", false),
        ] {
            assert_eq!(looks_secret(name, value), is_secret, "{name}");
        }
    }

    #[test]
    fn assignments_are_found_in_words_and_in_scripts() {
        for (word, name, value) in [
            ("A=b c", "A", Some("b c")),
            ("cd x && A=b pytest", "A", Some("b")),
            ("export A='b c'; pytest", "A", Some("b c")),
            ("--env=A=b", "A", Some("b")),
            ("--key=b", "key", None),
            ("x; A=\"$B\" pytest", "A", None),
        ] {
            let found = assignments(word);
            let last = found.iter().rfind(|(found, _)| *found == name);
            assert_eq!(last.map(|(_, value)| *value), value, "{word}");
        }
    }
}
