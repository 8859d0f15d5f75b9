//! The operator's levels and groups, and from them each node's address.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;
use smol_str::SmolStr;

use super::hostlist::Hostlists;
use crate::model::{Address, Domain, NodeName, Strings};
use crate::text::{printable, quoted, unknown};
use crate::yaml::{AnyCase, Error, Texts};

const MAX_LEVELS: usize = 16;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fabric {
    /// Widest first.
    levels: Vec<Level>,
    /// By name: the group itself and its ancestors.
    groups: HashMap<SmolStr, Lineage>,
    nodes: HashMap<NodeName, Lineage>,
}

/// By level, the name of a group.
type Lineage = Vec<Option<SmolStr>>;

#[derive(Debug, PartialEq, Eq)]
struct Level {
    name: String,
    node_label: Option<String>,
    dragonfly: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Level")]
pub struct WrittenLevel {
    #[schemars(with = "String")]
    name: Spanned<String>,
    /// The node label whose value names the node's group at this level.
    node_label: Option<String>,
    /// All groups of this level are linked directly to one another.
    #[serde(default)]
    dragonfly: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Group")]
pub struct WrittenGroup {
    #[schemars(with = "String")]
    name: Spanned<String>,
    #[schemars(with = "String")]
    level: Spanned<String>,
    /// A group of a wider level.
    #[schemars(with = "Option<String>")]
    parent: Option<Spanned<String>>,
    /// Node names, with ranges such as gpu-[01-08,12].
    #[schemars(with = "Option<Vec<String>>")]
    nodes: Option<Spanned<Texts>>,
}

impl Fabric {
    pub fn new(
        levels: Vec<AnyCase<WrittenLevel>>,
        groups: &[AnyCase<WrittenGroup>],
        hostlists: &mut Hostlists,
    ) -> Result<Self, Error> {
        let mut fabric = Self::default();
        for AnyCase(WrittenLevel { name: written, node_label, dragonfly }) in levels {
            let name = written.value.trim().to_lowercase();
            if name.is_empty() || fabric.levels.iter().any(|level| level.name == name) {
                return Err(Error::at(
                    &written,
                    format!("a level needs a unique name, not {}", quoted(&name)),
                ));
            }
            if fabric.levels.len() == MAX_LEVELS {
                return Err(Error::at(&written, format!("more than {MAX_LEVELS} levels")));
            }
            fabric.levels.push(Level { name, node_label, dragonfly });
        }
        let mut by_name = HashMap::new();
        for AnyCase(group) in groups {
            let name = group.name.value.trim();
            if name.is_empty() || by_name.insert(name.to_lowercase(), group).is_some() {
                return Err(Error::at(
                    &group.name,
                    format!("a group needs a unique name, not {}", quoted(name)),
                ));
            }
        }
        for AnyCase(group) in groups {
            let lineage = fabric.lineage(group, &by_name)?;
            for (node, place) in hostlists.read(group.nodes.as_ref())? {
                fabric
                    .add_node(node, &lineage)
                    .map_err(|message| Error { place: Some(place), message })?;
            }
            fabric.groups.insert(group.name.value.trim().into(), lineage);
        }
        Ok(fabric)
    }

    fn lineage(
        &self,
        group: &WrittenGroup,
        by_name: &HashMap<String, &WrittenGroup>,
    ) -> Result<Lineage, Error> {
        let mut chain = vec![group];
        while let Some(name) = chain
            .last()
            .and_then(|child| child.parent.as_ref())
            .filter(|_| chain.len() <= MAX_LEVELS)
        {
            let known = by_name.values().map(|group| &*group.name.value);
            let parent = by_name.get(&name.value.trim().to_lowercase());
            let parent =
                *parent.ok_or_else(|| Error::at(name, unknown("parent", &name.value, known)))?;
            if let Some(start) = chain.iter().position(|&seen| std::ptr::eq(seen, parent)) {
                let names: Vec<String> = chain[start..]
                    .iter()
                    .chain([&parent])
                    .map(|group| printable(&group.name.value))
                    .collect();
                return Err(Error::at(
                    name,
                    format!("the parents form a cycle: {}", names.join(" -> ")),
                ));
            }
            chain.push(parent);
        }
        let mut lineage = vec![None; self.levels.len()];
        let mut child: Option<(usize, &Spanned<String>)> = None;
        for group in chain {
            let level = self.level(&group.level)?;
            if let Some((_, reference)) = child.filter(|&(narrower, _)| level >= narrower) {
                let message = format!(
                    "the parent {} must be of a wider level than its child; levels are listed widest first",
                    quoted(&reference.value)
                );
                return Err(Error::at(reference, message));
            }
            lineage[level] = Some(group.name.value.trim().into());
            child = group.parent.as_ref().map(|parent| (level, parent));
        }
        Ok(lineage)
    }

    fn level(&self, name: &Spanned<String>) -> Result<usize, Error> {
        let mut names = self.levels.iter().map(|level| level.name.as_str());
        let missing = || {
            Error::at(
                name,
                unknown("level", &name.value, self.levels.iter().map(|level| level.name.as_str())),
            )
        };
        names.position(|known| known == name.value.trim().to_lowercase()).ok_or_else(missing)
    }

    fn add_node(&mut self, node: NodeName, lineage: &Lineage) -> Result<(), String> {
        let known = self.nodes.entry(node.clone()).or_insert_with(|| lineage.clone());
        for ((old, new), level) in known.iter_mut().zip(lineage).zip(&self.levels).rev() {
            match (&old, new) {
                (Some(old), Some(new)) if old != new => {
                    let (level, old, new) = (printable(&level.name), quoted(old), quoted(new));
                    return Err(format!(
                        "node {node} is in two groups of the level {level}: {old} and {new}"
                    ));
                }
                (None, _) => *old = new.clone(),
                _ => {}
            }
        }
        Ok(())
    }

    /// At each level: the group that lists the node or is the parent of one that does, else the
    /// level's label, else a discovered level of the same name.
    pub fn address(&self, node: &str, labels: &Strings, discovered: Address) -> Address {
        let mut lineage =
            self.nodes.get(node).cloned().unwrap_or_else(|| vec![None; self.levels.len()]);
        for (position, level) in self.levels.iter().enumerate().rev() {
            if lineage[position].is_some() {
                continue;
            }
            let label = level
                .node_label
                .as_ref()
                .and_then(|key| labels.get(key))
                .filter(|value| !value.is_empty());
            let found = discovered
                .iter()
                .find(|domain| domain.level == level.name)
                .map(|domain| domain.name.clone());
            lineage[position] = label.map(SmolStr::from).or(found);
            let declared = lineage[position].as_ref().and_then(|name| self.groups.get(name));
            if let Some(parents) =
                declared.filter(|declared| declared[position] == lineage[position])
            {
                lineage
                    .iter_mut()
                    .zip(parents)
                    .for_each(|(own, parent)| *own = own.take().or(parent.clone()));
            }
        }
        Some(self.spell_out(&lineage)).filter(|address| !address.is_empty()).unwrap_or(discovered)
    }

    fn spell_out(&self, lineage: &Lineage) -> Address {
        let levels = self.levels.iter().zip((1..=self.levels.len() as u8).rev());
        let domain = |((level, tier), name): ((&Level, u8), &Option<SmolStr>)| {
            Some(Domain {
                dragonfly: level.dragonfly,
                ..Domain::new(&level.name, name.as_ref()?, tier)
            })
        };
        levels.zip(lineage).filter_map(domain).collect()
    }

    pub fn level_names(&self) -> Vec<&str> {
        self.levels.iter().map(|level| level.name.as_str()).collect()
    }

    /// Each level's name and its `nodeLabel`.
    pub fn node_labels(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.levels.iter().map(|level| (&*level.name, level.node_label.as_deref()))
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = Address> {
        self.groups.values().map(|lineage| self.spell_out(lineage))
    }

    /// The nodes that groups list.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeName> {
        self.nodes.keys()
    }
}
