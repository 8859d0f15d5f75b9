//! Reads YAML as people save and paste it, and says where it is wrong.

mod any_case;
mod documents;
mod texts;
mod tidy;

use std::fmt;

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;

pub use any_case::AnyCase;
pub use documents::{documents, drop_nulls};
pub use texts::Texts;
pub use tidy::tidy;

use crate::files::{MAX_BYTES, read_text, too_large};
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Line and column, from 1.
    pub place: Option<(u64, u64)>,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.place {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<serde_saphyr::Error> for Error {
    fn from(error: serde_saphyr::Error) -> Self {
        use serde_saphyr::Error::{InvalidScalar, SerdeUnknownField};
        let place = error.location().map(|at| (at.line(), at.column()));
        let message = match error.without_snippet() {
            SerdeUnknownField { field, expected, .. } => {
                text::unknown("key", field, expected.iter().copied())
            }
            InvalidScalar { ty, .. } => in_plain_words(&format!("expected {ty}")),
            other => {
                let message = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let bare = message.rsplit_once(" at line ").map_or(&*message, |(bare, _)| bare);
                in_plain_words(bare).chars().filter(|&c| !text::steers(c)).take(300).collect()
            }
        };
        Self { place, message }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        Self {
            place: Some((error.line() as u64, error.column() as u64)),
            message: text::line(&in_plain_words(cause)),
        }
    }
}

/// The parsers end a message with the name of a Rust type.
fn in_plain_words(message: &str) -> String {
    let Some((start, expected)) = message.rsplit_once("expected ") else { return message.into() };
    let expected = match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "a sequence" | "sequence" | "sequence start" => "a list",
        "string scalar" | "a string" => "text",
        "boolean" | "a boolean" => "true or false",
        "an array of length 2" => "a list of 2 items",
        "mapping" | "mapping start" => "keys with values",
        other if other.starts_with("struct ") => "an object",
        other => other,
    };
    format!("{start}expected {expected}")
}

/// An empty document gives the default.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error { place: None, message: too_large(MAX_BYTES) });
    }
    let parsed = tidy::read_tidied(text, |text| serde_saphyr::from_str::<Option<T>>(text));
    Ok(parsed?.unwrap_or_default())
}

/// Whether the text has nothing but comments and blank lines.
pub fn is_empty(text: &str) -> bool {
    tidy(text)
        .lines()
        .map(str::trim)
        .all(|line| matches!(line, "" | "---" | "{}") || line.starts_with('#'))
}

/// As [`read_text`]; but of a whole ConfigMap, only its `key`.
pub fn read_document(path: &Path, key: &str) -> anyhow::Result<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Manifest {
        kind: String,
        data: std::collections::BTreeMap<String, String>,
    }

    let text = read_text(path)?;
    match parse::<Manifest>(&text) {
        Ok(mut manifest)
            if manifest.kind.eq_ignore_ascii_case("ConfigMap") || !manifest.data.is_empty() =>
        {
            manifest.data.remove(key).with_context(|| format!("the ConfigMap has no key {key}"))
        }
        _ => Ok(text),
    }
}

impl Error {
    pub fn at<T>(value: &Spanned<T>, message: String) -> Self {
        Self { place: Some(place(value)), message }
    }
}

pub fn place<T>(value: &Spanned<T>) -> (u64, u64) {
    (value.referenced.line(), value.referenced.column())
}

/// Every file of ours may say `version: 1`.
pub fn check_version(version: Option<Spanned<String>>) -> Result<(), Error> {
    match version.filter(|version| version.value.parse() != Ok(1.0)) {
        Some(other) => Err(Error::at(
            &other,
            format!("unknown version {}; this release reads version 1", text::quoted(&other.value)),
        )),
        None => Ok(()),
    }
}
