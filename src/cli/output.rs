//! Printing results, for people or for programs.

use std::io::{ErrorKind, Write};

use comfy_table::Table;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the result.
    #[arg(short, long, value_enum, default_value_t = Format::Text, ignore_case = true)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Output {
    pub fn print(
        self,
        result: &impl Serialize,
        as_text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        match self.output {
            Format::Text => print_text(&as_text()),
            Format::Json => print_json(result),
        }
    }
}

pub fn print_json(result: &impl Serialize) -> anyhow::Result<()> {
    write_out(|out| {
        serde_json::to_writer_pretty(&mut *out, result)?;
        writeln!(out)
    })
}

pub fn print_text(text: &str) -> anyhow::Result<()> {
    write_out(|out| writeln!(out, "{}", crate::text::inert(text)))
}

pub fn write_out(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> anyhow::Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Aligned columns with no rules, as kubectl prints them.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// A heading, and under it these lines, indented. Nothing if there are none.
pub fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> Option<String> {
    let body: String =
        lines.into_iter().map(|line| format!("\n  {}", line.replace('\n', "\n  "))).collect();
    (!body.is_empty()).then(|| format!("{heading}{body}"))
}

pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
