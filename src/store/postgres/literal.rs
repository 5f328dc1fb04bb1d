//! Writes the call of a SQL function whose arguments are arrays.
//!
//! An array holds only numbers and base64, so no user's text can end a literal.

use std::fmt::Write;

use base64::{Engine, prelude::BASE64_STANDARD};

#[must_use]
pub(super) struct Call(String);

impl Call {
    pub fn new(function: &'static str) -> Self {
        Self(format!("{function}("))
    }

    /// Calls `function` with this call's result as its first argument.
    pub fn pass_to(mut self, function: &'static str) -> Self {
        self.0.insert_str(0, &format!("{function}("));
        Self(self.0 + ")")
    }

    pub fn numbers(self, numbers: impl Iterator<Item = Option<i64>>) -> Self {
        self.array(numbers, |sql, number| _ = write!(sql, "{number}"))
    }

    /// The quotes are needed for no bytes, and for the three bytes whose base64 is `NULL`.
    pub fn bytes(self, values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> Self {
        self.array(values, |sql, bytes| {
            sql.push('"');
            BASE64_STANDARD.encode_string(bytes, sql);
            sql.push('"');
        })
    }

    fn array<T>(mut self, values: impl Iterator<Item = Option<T>>, write: impl Fn(&mut String, T)) -> Self {
        let sql: &mut String = &mut self.0;
        sql.push_str(if sql.ends_with('(') { "'{" } else { ",'{" });
        for (index, value) in values.enumerate() {
            if index > 0 {
                sql.push(',');
            }
            match value {
                Some(value) => write(sql, value),
                None => sql.push_str("NULL"),
            }
        }
        sql.push_str("}'");
        self
    }

    /// The statement that gives the function's result.
    pub fn finish(self) -> String {
        format!("SELECT * FROM {});", self.0)
    }
}
