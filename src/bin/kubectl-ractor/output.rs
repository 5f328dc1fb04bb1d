//! Tables, JSON and YAML that are safe on a terminal. Nothing is coloured.

use std::io::{self, Write};

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Name,
}

/// Whether `c` is a control character, or a character that reorders or hides text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{fffe}' | '\u{ffff}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    text.chars().map(|c| if is_unsafe(c) { escaped(c) } else { c.into() }).collect()
}

pub fn clean(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

pub fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", clean(text))
}

pub fn print_name(pod: &str) -> io::Result<()> {
    print_line(&format!("pod/{pod}"))
}

/// A table cell that lists these words, or kubectl's `<none>` if there are no words.
pub fn or_none<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let words: Vec<&str> = words.into_iter().map(String::as_str).collect();
    if words.is_empty() { "<none>".into() } else { clean(&words.join(",")) }
}

/// Prints one line of JSON, or one document of YAML.
pub fn print_value(value: &Value, format: Format) -> io::Result<()> {
    let text = if format == Format::Yaml { format!("---\n{}", yaml(value).join("\n")) } else { json(value) };
    writeln!(io::stdout(), "{text}")
}

/// The value as JSON with every unsafe character escaped. JSON itself escapes only the first 32 control characters.
fn json(value: &Value) -> String {
    escape(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c)))
}

/// The value as lines of YAML. Text is quoted as in JSON, which is valid YAML and keeps peers' control characters off
/// the terminal.
fn yaml(value: &Value) -> Vec<String> {
    let indented = |lines: Vec<String>| lines.into_iter().map(|line| format!("  {line}"));
    let mut lines: Vec<String> = Vec::new();
    for item in value.as_array().into_iter().flatten() {
        let first = lines.len();
        lines.extend(indented(yaml(item)));
        lines[first].replace_range(..1, "-");
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        let is_plain = key.chars().all(|c| c.is_ascii_alphabetic())
            && !["", "y", "n", "yes", "no", "on", "off", "true", "false", "null"]
                .contains(&&*key.to_lowercase());
        let key = if is_plain { key.clone() } else { json(&key.as_str().into()) };
        match yaml(field) {
            inner if inner == [json(field)] => lines.push(format!("{key}: {}", inner[0])),
            inner => lines.extend([format!("{key}:")].into_iter().chain(indented(inner))),
        }
    }
    if lines.is_empty() { vec![json(value)] } else { lines }
}

/// Columns that keep their widths from one batch of rows to the next.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// The most that a column is padded to, so that one very long cell does not push every other row off the screen.
    const WIDEST: usize = 64;

    pub fn print(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        for row in rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().clamp(*width, Self::WIDEST);
            }
        }
        rows.iter().try_for_each(|row| {
            let line: String =
                row.iter().zip(&self.widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
            print_line(line.trim_end())
        })
    }
}
