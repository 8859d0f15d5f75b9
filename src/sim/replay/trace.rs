//! Nodes and pods, in the CSV format of Alibaba's 2023 GPU trace.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};

use crate::model::{MAX_CARDS, WHOLE};
use crate::text::quoted;

const MAX_NODES: usize = 20_000;
const MAX_PODS: usize = 1_000_000;
/// Of millicores or MiB.
const MAX_AMOUNT: u32 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: String,
    pub cpu: u32,
    pub memory: u32,
    pub cards: usize,
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub cpu: u32,
    pub memory: u32,
    pub cards: usize,
    /// Thousandths of each card.
    pub share: u32,
    /// Empty for any.
    pub models: Vec<String>,
}

impl Shape {
    /// In thousandths of a card.
    pub fn demand(&self) -> u64 {
        self.cards as u64 * u64::from(self.share)
    }

    pub fn allows(&self, model: &str) -> bool {
        self.cards == 0
            || self.models.is_empty()
            || self.models.iter().any(|allowed| allowed == model)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub nodes: Vec<Machine>,
    pub shapes: Vec<Shape>,
    /// Each pod's name, and its place among the shapes.
    pub pods: Vec<(String, usize)>,
}

impl Trace {
    pub fn new(nodes: Vec<Machine>, pods: impl IntoIterator<Item = (String, Shape)>) -> Self {
        let mut trace = Self { nodes, ..Self::default() };
        let mut known = HashMap::new();
        for (name, shape) in pods {
            let position = *known.entry(shape).or_insert_with_key(|shape| {
                trace.shapes.push(shape.clone());
                trace.shapes.len() - 1
            });
            trace.pods.push((name, position));
        }
        trace
    }

    pub fn read_nodes(text: &str) -> anyhow::Result<Vec<Machine>> {
        let mut names = std::collections::HashSet::new();
        let nodes = rows(text, &["sn", "cpu_milli", "memory_mib", "gpu"], MAX_NODES, |row| {
            let name = row.text("sn");
            ensure!(
                !name.is_empty() && names.insert(name.to_owned()),
                "a node needs a name of its own, not {}",
                quoted(name)
            );
            Ok(Machine {
                name: name.into(),
                cpu: row.number("cpu_milli", MAX_AMOUNT)?,
                memory: row.number("memory_mib", MAX_AMOUNT)?,
                cards: row.number("gpu", MAX_CARDS as u32)? as usize,
                model: row.text("model").to_uppercase(),
            })
        })?;
        ensure!(nodes.iter().any(|node| node.cards > 0), "no node has a card");
        if let [others @ .., last] = &nodes[..] {
            let amounts = |node: &Machine| [node.cpu.into(), node.memory.into(), node.cards as u64];
            let sums: [u64; 3] =
                std::array::from_fn(|at| others.iter().map(|node| amounts(node)[at]).sum());
            let is_total = last.name.to_lowercase().contains("total") && amounts(last) == sums;
            ensure!(!is_total, "the last row is a total; remove it");
        }
        Ok(nodes)
    }

    pub fn read_pods(text: &str) -> anyhow::Result<Vec<(String, Shape)>> {
        let pods = rows(
            text,
            &["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"],
            MAX_PODS,
            |row| {
                let (cards, share) = (
                    row.number("num_gpu", MAX_CARDS as u32)? as usize,
                    row.number("gpu_milli", WHOLE as u32)?,
                );
                ensure!(cards == 0 || share > 0, "num_gpu is {cards}, but gpu_milli is 0");
                let models =
                    row.text("gpu_spec").split('|').map(|model| model.trim().to_uppercase());
                let mut models: Vec<String> =
                    models.filter(|model| !matches!(&**model, "" | "NAN")).collect();
                models.sort();
                models.dedup();
                let (cpu, memory) =
                    (row.number("cpu_milli", MAX_AMOUNT)?, row.number("memory_mib", MAX_AMOUNT)?);
                Ok((
                    row.text("name").to_owned(),
                    Shape { cpu, memory, cards, share: if cards == 0 { 0 } else { share }, models },
                ))
            },
        )?;
        ensure!(pods.iter().any(|(_, shape)| shape.cards > 0), "no pod wants a card");
        Ok(pods)
    }
}

struct Row<'a> {
    header: &'a [String],
    cells: &'a csv::StringRecord,
}

impl Row<'_> {
    fn text(&self, column: &str) -> &str {
        self.header
            .iter()
            .position(|name| name == column)
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default()
    }

    fn number(&self, column: &str, most: u32) -> anyhow::Result<u32> {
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
fn rows<T>(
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
