use super::*;

const TOKEN: &str = "made-up-0123456789-abcdefghij";

fn secrets() -> Secrets {
    let secrets = Secrets::default();
    secrets.learn_variable("HF_TOKEN", TOKEN);
    secrets.learn_variable("DB_PASSWORD", r#"a"b\cd"#);
    secrets.learn_variable("MYSQL_PWD", "Größe7");
    secrets.learn_variable("INDEX", "https://me:s3cr3t@db/x");
    secrets.learn_variable("COLOUR", "ultramarine");
    secrets
}

#[test]
fn a_secret_is_masked_whole_cut_or_escaped() {
    for (text, masked) in [
        (format!("a {TOKEN} b"), "a ***$HF_TOKEN*** b"),
        (TOKEN.repeat(2), "***$HF_TOKEN******$HF_TOKEN***"),
        (
            format!("'{}...{}'", &TOKEN[..13], &TOKEN[16..]),
            "'***...***'",
        ),
        (
            r#"a"b\cd, "a\"b\\cd""#.into(),
            r#"***$DB_PASSWORD***, "***$DB_PASSWORD***""#,
        ),
        (r"test_p[Gr\xf6\xdfe7]".into(), "test_p[***$MYSQL_PWD***]"),
        ("https://me:s3cr3t@db/x s3cr3t".into(), "***$INDEX*** ***"),
        ("made-up ultramarine".into(), "made-up ultramarine"),
    ] {
        assert_eq!(secrets().mask(&text), masked);
    }
}

#[test]
fn no_cut_between_chunks_lets_a_secret_through() {
    let output = format!("a {TOKEN}\n::add-mask::late\r\nnot too late");
    for size in 1..=output.len() {
        let secrets = secrets();
        let mut requests = MaskRequests::new(secrets.clone());
        let mut stream = MaskedStream::new(secrets);
        let mut shown = Vec::new();
        for chunk in output.as_bytes().chunks(size) {
            requests.read(chunk);
            shown.extend(stream.push(chunk));
        }
        shown.extend(stream.flush());
        assert_eq!(
            String::from_utf8(shown).unwrap(),
            "a ***$HF_TOKEN***\n::add-mask::***\r\nnot too ***",
            "in chunks of {size}"
        );
    }
}

#[test]
fn a_marked_word_names_its_variable_in_a_shell() {
    let words = [
        format!("it's {TOKEN}"),
        "A_KEY=made-up".into(),
        "***$***".into(),
    ];
    assert_eq!(
        crate::posix_words(secrets().mark_words(&words)),
        r#"'it'\''s '"$HF_TOKEN" A_KEY="$A_KEY" '***$***'"#
    );
}
