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
    print_text(&serde_json::to_string_pretty(result)?)
}

pub fn print_text(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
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
