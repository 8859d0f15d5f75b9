//! Finds what a topology names and the cluster does not have, which is most often a typing mistake.

use std::collections::{BTreeMap, BTreeSet};

use super::Topology;
use crate::model::{Address, Domain, Inventory, Strings};
use crate::text::{counted, did_you_mean, numbered_cards, printable, quoted, some_of};

pub struct NodeFacts<'a> {
    pub labels: &'a Strings,
    pub inventory: Option<&'a Inventory>,
    pub address: &'a [Domain],
}

/// By name.
pub type Nodes<'a> = BTreeMap<&'a str, NodeFacts<'a>>;

impl Topology {
    /// A sentence for each finding. It is lazy, since the search for a near name takes time.
    pub fn unmatched<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = String> + 'a {
        let down = self.outages.cards();
        let (down_nodes, groups) = (down.keys().copied().collect(), self.fabric.nodes().collect());
        let machine_nodes = self.machines.iter().flat_map(|machine| &machine.nodes).collect();
        let lists = [("down", down_nodes), ("groups", groups), ("machines", machine_nodes)];
        (lists.into_iter().filter_map(|(section, names)| missing_nodes(section, names, nodes)))
            .chain(missing_cards("down", down, nodes))
            .chain(self.unmatched_levels(nodes))
            .chain(self.unmatched_machines(nodes))
            .chain(self.unused_profiles(nodes))
    }

    fn unmatched_levels<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = String> + 'a {
        let address = |(name, node): (&&str, &NodeFacts)| {
            self.fabric.address(name, node.labels, node.address.to_vec())
        };
        let mut in_use = BTreeMap::<_, BTreeSet<_>>::new();
        for Domain { level, name, .. } in nodes.iter().flat_map(address) {
            in_use.entry(level).or_default().insert(name);
        }
        let declared: BTreeSet<Domain> =
            self.fabric.groups().filter_map(|mut it| it.pop()).collect();
        let of_level = |(level, label): (&str, Option<&str>)| match label {
            Some(key) if nodes.values().all(|node| !node.labels.contains_key(key)) => {
                Some(format!(
                    "the level {} has the nodeLabel {}, which no node has{}",
                    quoted(level),
                    quoted(key),
                    did_you_mean(key, label_keys(nodes))
                ))
            }
            None if !in_use.contains_key(level) && declared.iter().all(|it| it.level != level) => {
                Some(format!(
                    "no node is in the level {}; give it a nodeLabel or groups",
                    quoted(level)
                ))
            }
            _ => None,
        };
        let levels: Vec<String> = self.fabric.node_labels().filter_map(of_level).collect();
        // A group that lists nodes has been reported with those.
        let listing = self
            .fabric
            .nodes()
            .flat_map(|node| self.fabric.address(node, &Strings::new(), Address::new()));
        let listing: BTreeSet<Domain> = listing.collect();
        let unlisting: Vec<Domain> = declared.difference(&listing).cloned().collect();
        levels.into_iter().chain(unlisting.into_iter().filter_map(
            move |Domain { level, name, .. }| {
                let found = in_use.get(&level);
                found.is_none_or(|names| !names.contains(&name)).then(|| {
                    let hint = did_you_mean(&name, found.into_iter().flatten().map(|it| &**it));
                    format!("no node is in the group {}{hint}", quoted(&name))
                })
            },
        ))
    }

    fn unmatched_machines<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = String> + 'a {
        let mut decided = vec![Vec::new(); self.machines.len()];
        for (&name, node) in nodes {
            let first = self.machines.iter().position(|it| it.matches(name, node.labels));
            first.into_iter().for_each(|entry| decided[entry].push(name));
        }
        (1..).zip(&self.machines).zip(decided).filter_map(|((number, machine), decided)| {
            let entry = format!("entry {number} of machines");
            if !decided.is_empty() {
                let cards =
                    decided.into_iter().map(|node| (node, machine.nics.keys().copied().collect()));
                return missing_cards(&format!("nics in {entry}"), cards.collect(), nodes);
            }
            let is_unmet = |(key, value): &(&String, &String)| {
                nodes.values().all(|node| node.labels.get(*key) != Some(*value))
            };
            if let Some((key, value)) = machine.selector.iter().find(is_unmet) {
                let values: BTreeSet<&str> =
                    nodes.values().filter_map(|node| Some(&**node.labels.get(key)?)).collect();
                let hint = match values.is_empty() {
                    true => did_you_mean(key, label_keys(nodes)),
                    false => did_you_mean(value, values),
                };
                let label = format!("`{}={}`", printable(key), printable(value));
                return Some(format!("{entry} selects the label {label}, which no node has{hint}"));
            }
            if nodes.iter().any(|(name, node)| machine.matches(name, node.labels)) {
                return Some(format!(
                    "{entry} is never used, since earlier entries match all its nodes"
                ));
            }
            (!machine.selector.is_empty()).then(|| format!("{entry} matches no node"))
        })
    }

    fn unused_profiles<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = String> + 'a {
        let unused = self.profiles.iter().filter(|&profile| {
            let fits = |node: &NodeFacts| {
                let fits =
                    |rules| node.inventory.is_some_and(|it| profile.fits(rules, node.labels, it));
                fits(&profile.matches) || fits(&profile.guesses)
            };
            self.machines.iter().all(|it| it.profile.as_ref() != Some(profile))
                && !nodes.values().any(fits)
        });
        unused.map(|it| {
            format!(
                "the profile {} matches no node, and no entry of machines names it",
                quoted(&it.name)
            )
        })
    }
}

fn label_keys<'a>(nodes: &'a Nodes) -> BTreeSet<&'a str> {
    nodes.values().flat_map(|node| node.labels.keys()).map(String::as_str).collect()
}

fn missing_nodes<N: AsRef<str>>(
    section: &str,
    names: BTreeSet<N>,
    nodes: &Nodes,
) -> Option<String> {
    let missing: Vec<&str> =
        names.iter().map(N::as_ref).filter(|it| !nodes.contains_key(it)).collect();
    let hint = did_you_mean(missing.first()?, nodes.keys().copied());
    let (names, verb) = (
        some_of(missing.iter().map(|it| quoted(it)), 5),
        if missing.len() == 1 { "does" } else { "do" },
    );
    Some(format!(
        "the `{section}` section names {} that {verb} not exist: {names}{hint}",
        counted(missing.len(), "node")
    ))
}

/// `named` has card indices by node.
fn missing_cards(
    section: &str,
    named: BTreeMap<impl AsRef<str>, BTreeSet<u32>>,
    nodes: &Nodes,
) -> Option<String> {
    let missing = named.iter().filter_map(|(node, indices)| {
        let cards = nodes.get(node.as_ref())?.inventory?.cards();
        let present: BTreeSet<u32> =
            cards.iter().filter(|it| it.pool.is_none()).map(|it| it.index).collect();
        let stray = numbered_cards(Some(indices - &present).filter(|it| !it.is_empty())?);
        let range = match present.first().zip(present.last()) {
            Some((first, last)) => format!("its cards are numbered from {first} to {last}"),
            None => "its device plugin does not number its cards".into(),
        };
        Some(format!("{stray} of {} ({range})", node.as_ref()))
    });
    let missing = Some(some_of(missing, 3)).filter(|it| !it.is_empty())?;
    Some(format!("the `{section}` section names cards that do not exist: {missing}"))
}
