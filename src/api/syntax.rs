//! The words for text that is not YAML.

use serde_saphyr::{Error, UserMessageFormatter};

/// The parser's message, with the likely cause if the text was pasted from a web page or a chat.
pub fn syntax_fault(error: &Error, source: &[u8]) -> String {
    let (message, text) =
        (error.render_with_formatter(&UserMessageFormatter), String::from_utf8_lossy(source));
    if text.lines().any(|line| line.starts_with("```")) {
        format!("{message}; the file holds a Markdown code fence, so remove the lines that start with ```")
    } else if text.contains('\u{a0}') {
        format!("{message}; the file holds no-break spaces, which YAML does not take as spaces")
    } else {
        message
    }
}
