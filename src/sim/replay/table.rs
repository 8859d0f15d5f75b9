//! Reads a CSV file as people save it.

use anyhow::{Context, bail, ensure};

use crate::text::quoted;

pub struct Row<'a> {
    header: &'a [String],
    cells: &'a csv::StringRecord,
}

impl Row<'_> {
    pub fn text(&self, column: &str) -> &str {
        self.header
            .iter()
            .position(|name| name == column)
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default()
    }

    pub fn number(&self, column: &str, most: u32) -> anyhow::Result<u32> {
        let text = self.text(column);
        // 12.000 is twelve to some and twelve thousand to others.
        let is_ambiguous = text
            .split_once('.')
            .is_some_and(|(whole, rest)| rest.len() == 3 && whole.len() <= 3 && whole != "0");
        let number = text.parse::<f64>().ok().filter(|number| {
            !is_ambiguous && number.fract() == 0.0 && (0.0..=most.into()).contains(number)
        });
        let data_error = || {
            format!(
                "{column} is {}; write a whole number from 0 to {most}, with no separators",
                quoted(text)
            )
        };
        number.map(|number| number as u32).with_context(data_error)
    }
}

/// The header is the first line that has the `required` columns, whatever separates them.
pub fn rows<T>(
    text: &str,
    required: &[&str],
    limit: usize,
    mut read: impl FnMut(Row) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    const LINES_BEFORE_HEADER: usize = 50;
    let text = text
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(['\u{feff}', '\u{1a}', '\u{200b}'], "");
    let records = |delimiter: u8| {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes())
            .into_records()
    };
    let names = |record: &csv::StringRecord| {
        record.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect::<Vec<_>>()
    };
    let candidates = b",;\t|".iter().flat_map(|&delimiter| {
        records(delimiter)
            .take(LINES_BEFORE_HEADER)
            .enumerate()
            .filter_map(move |(line, record)| Some((delimiter, line, names(&record.ok()?))))
    });
    let missing = |header: &[String]| {
        required
            .iter()
            .filter(|&name| !header.iter().any(|known| known == name))
            .copied()
            .collect::<Vec<_>>()
    };
    let (delimiter, line, header) =
        candidates.min_by_key(|(.., header)| missing(header).len()).context("the file is empty")?;
    if let Some(column) = missing(&header).first() {
        bail!("found no header with the column {column}; it needs {}", required.join(", "));
    }
    let mut rows = Vec::new();
    for record in records(delimiter).skip(line + 1) {
        let cells = record?;
        let is_note = cells.iter().skip(1).all(str::is_empty)
            && cells.get(0).is_none_or(|first| first.is_empty() || first.starts_with(['#', '`']));
        if !is_note && names(&cells) != header {
            ensure!(rows.len() < limit, "more than {limit} rows");
            // A record's position is that of the blank lines before it.
            let line = cells.position().map_or(0, |at| {
                at.line()
                    + text
                        .bytes()
                        .skip(at.byte() as usize)
                        .take_while(|&byte| byte == b'\n')
                        .count() as u64
            });
            let row = Row { header: &header, cells: &cells };
            ensure!(
                !["gpu_spec", "model"].iter().any(|column| row.text(column).contains('\n')),
                "line {line}: a quote is not closed"
            );
            ensure!(
                cells.iter().skip(header.len()).all(str::is_empty),
                "line {line}: more cells than the header has"
            );
            rows.push(read(row).with_context(|| format!("line {line}"))?);
        }
    }
    Ok(rows)
}
