//! Tables and JSON that are safe on a terminal. Nothing is coloured.

use std::io::{self, Write};

use ractor_kube::Member;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub const HEADINGS: [&str; 6] = ["CLUSTER", "POD", "STATUS", "ADDRESS", "ID", "KINDS"];

/// Control characters, and those that reorder or hide text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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

/// JSON itself escapes only the first 32 control characters.
pub fn print_json(value: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c))))
}

pub fn row(cluster: &str, member: &Member) -> Vec<String> {
    let kinds = if member.kinds().is_empty() { "<none>".into() } else { member.kinds().join(",") };
    let (status, address) = (member.status().to_string(), member.address().to_string());
    [cluster, member.pod(), &status, &address, member.id(), &kinds].map(clean).into()
}

pub fn object(cluster: &str, member: &Member) -> Value {
    json!({
        "cluster": cluster, "namespace": member.namespace(), "pod": member.pod(), "id": member.id(),
        "status": member.status().to_string(), "address": member.address().to_string(),
        "kinds": member.kinds(), "meta": member.meta(),
        "started": jiff::Timestamp::try_from(member.started()).ok(),
    })
}

/// Columns that keep their widths from one batch of rows to the next.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// One very long cell should not push every other row off the screen.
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
