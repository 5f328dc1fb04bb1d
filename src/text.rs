//! Helpers for text that comes from outside the library: they trim settings, check names and show strings safely.

use std::{
    collections::HashSet,
    fmt::{self, Display, Write},
};

/// How many characters of outside text reach a log line or an error.
const SHOWN: usize = 1024;

/// Trims a setting of the white space that Secrets and templates add. Returns `None` if nothing is left.
pub(crate) fn setting(value: &str) -> Option<String> {
    let value = value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    (!value.is_empty()).then(|| value.to_owned())
}

/// Drops repeats and keeps the order.
pub(crate) fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen: HashSet<String> = HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

/// Shows text on one line, with control characters escaped and a bound on its length.
pub(crate) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, c) in self.0.chars().enumerate() {
            match c {
                _ if index == SHOWN => return f.write_str("..."),
                '"' | '\'' | '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        Ok(())
    }
}

/// Whether `text` has at most `longest` bytes, starts and ends with a letter or digit, and holds only letters, digits
/// and the characters of `inner`.
fn is_name(text: &str, longest: usize, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}

/// Whether Kubernetes takes `text` as the value of a label.
pub(crate) fn is_label_value(text: &str) -> bool {
    is_name(text, 63, "-_.")
}

/// Whether `text` can name a host or an object, and so is safe in a URL.
pub(crate) fn is_dns_name(text: &str) -> bool {
    is_name(text, 253, "-.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_lose_their_padding_and_empty_ones_are_unset() {
        assert_eq!(setting("\u{feff} shop\r\n").as_deref(), Some("shop"));
        assert_eq!(setting(" \n"), None);
    }

    #[test]
    fn shown_text_has_no_control_characters_and_a_bounded_length() {
        assert_eq!(Escaped("\"购\"\n\x1b[2J\u{202e}").to_string(), r#""购"\n\u{1b}[2J\u{202e}"#);
        assert_eq!(Escaped(&"x".repeat(5000)).to_string().len(), SHOWN + 3);
    }

    #[test]
    fn selector_and_path_syntax_is_no_name() {
        for text in ["", "a,b", "a=b", "a/b", "..", "-a", "a b", "a?b", "购"] {
            assert!(!is_label_value(text) && !is_dns_name(text), "{text}");
        }
        assert!(is_label_value("Shop_1.a") && !is_label_value(&"a".repeat(64)));
    }
}
