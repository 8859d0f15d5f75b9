//! Nodes and pods, in the CSV format of Alibaba's 2023 GPU trace.

use std::collections::HashMap;

use anyhow::ensure;

use super::table::rows;
use crate::model::{MAX_CARDS, WHOLE};
use crate::text::quoted;

pub const MAX_NODES: usize = 20_000;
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
                "a node needs a unique name, not {}",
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
