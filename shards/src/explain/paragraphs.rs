//! Joins the parts of an explanation, and leaves out those that are empty.

pub(super) fn titled(title: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("--- {title} ---\n{body}")
    }
}

pub(super) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("\n\n")
}
