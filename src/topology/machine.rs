//! What the operator says of the inside of particular nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::hostlist::Hostlists;
use super::matrix::Matrix;
use super::profile::Profile;
use crate::model::{Inventory, Link, LinkMatrix, MAX_CARDS, NodeName, Outage, Strings};
use crate::text::unknown;
use crate::yaml::{self, AnyCase, Error, Texts};

#[derive(Debug, PartialEq, Eq)]
pub struct Machine {
    pub nodes: HashSet<NodeName>,
    pub selector: Strings,
    pub profile: Option<Arc<Profile>>,
    /// With its line and column.
    pub matrix: Option<(Matrix, (u64, u64))>,
    /// By card index: the primary NIC, then the backups.
    pub nics: BTreeMap<u32, Vec<Arc<str>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Machine")]
pub struct WrittenMachine {
    /// Node names, with ranges such as gpu-[01-08,12].
    #[schemars(with = "Option<Vec<String>>")]
    nodes: Option<Spanned<Texts>>,
    /// Labels that the node must have.
    #[serde(default)]
    node_selector: Strings,
    #[schemars(with = "Option<String>")]
    profile: Option<Spanned<String>>,
    /// The output of nvidia-smi topo -m, npu-smi info -t topo or mx-smi topo -m.
    #[schemars(with = "Option<String>")]
    matrix: Option<Spanned<String>>,
    /// By card index: the primary NIC, then its backups.
    #[serde(default)]
    nics: BTreeMap<u32, Vec<Arc<str>>>,
}

impl Machine {
    pub fn new<'a>(
        entry: &Spanned<AnyCase<WrittenMachine>>,
        profiles: impl Iterator<Item = &'a Arc<Profile>> + Clone,
        hostlists: &mut Hostlists,
    ) -> Result<Self, Error> {
        let written = &entry.value.0;
        let profile = |name: &Spanned<String>| {
            let found = profiles
                .clone()
                .find(|profile| profile.name.eq_ignore_ascii_case(name.value.trim()));
            let names = profiles.clone().map(|profile| profile.name.as_str());
            found.cloned().ok_or_else(|| Error::at(name, unknown("profile", &name.value, names)))
        };
        let matrix = |text: &Spanned<String>| {
            let (line, column) = yaml::place(text);
            let parsed = Matrix::parse(&text.value).map_err(|error| Error {
                place: Some((line + error.place.map_or(0, |(row, _)| row - 1), column)),
                message: format!("matrix: {}", error.message),
            });
            Ok::<_, Error>((parsed?, (line, column)))
        };
        let nodes: HashSet<_> =
            hostlists.read(written.nodes.as_ref())?.into_iter().map(|(name, _)| name).collect();
        if nodes.is_empty() && written.node_selector.is_empty() {
            return Err(Error::at(entry, "a machine needs nodes or a nodeSelector".into()));
        }
        Ok(Self {
            nodes,
            selector: written.node_selector.clone(),
            profile: written.profile.as_ref().map(profile).transpose()?,
            matrix: written.matrix.as_ref().map(matrix).transpose()?,
            nics: written.nics.clone(),
        })
    }

    pub fn matches(&self, node: &str, labels: &Strings) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(node))
            && self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Down")]
pub struct WrittenDown {
    /// Node names, with ranges such as gpu-[01-08,12].
    #[serde(alias = "node")]
    #[schemars(with = "Vec<String>")]
    nodes: Spanned<Texts>,
    /// Indices of cards that take no new pods.
    #[serde(default)]
    cards: Vec<u32>,
    /// Pairs of card indices whose direct link is broken.
    #[serde(default)]
    links: Vec<[u32; 2]>,
}

/// The cards and links that are marked as down. Every entry that lists a node counts.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outages(HashMap<NodeName, Vec<Arc<Marks>>>);

#[derive(Debug, PartialEq, Eq)]
struct Marks {
    cards: HashSet<u32>,
    links: HashSet<[u32; 2]>,
}

impl Outages {
    pub fn new(
        entries: Vec<Spanned<AnyCase<WrittenDown>>>,
        hostlists: &mut Hostlists,
    ) -> Result<Self, Error> {
        let mut outages = Self::default();
        for entry in entries {
            let WrittenDown { nodes, cards, links } = &entry.value.0;
            let mut indices = cards.iter().chain(links.iter().flatten()).peekable();
            if indices.peek().is_none()
                || indices.any(|&index| index as usize >= MAX_CARDS)
                || links.iter().any(|[a, b]| a == b)
            {
                let message = format!(
                    "an entry of down needs cards, or links between two cards, with indices below {MAX_CARDS}"
                );
                return Err(Error::at(&entry, message));
            }
            let links = links.iter().map(|&[a, b]| [a.min(b), a.max(b)]).collect();
            let marks = Arc::new(Marks { cards: cards.iter().copied().collect(), links });
            for (node, _) in hostlists.read(Some(nodes))? {
                outages.0.entry(node).or_default().push(marks.clone());
            }
        }
        Ok(outages)
    }

    /// By node, every card that an entry names, alone or as the end of a link.
    pub fn cards(&self) -> BTreeMap<&NodeName, BTreeSet<u32>> {
        let named = |all: &[Arc<Marks>]| {
            all.iter()
                .flat_map(|it| it.cards.iter().chain(it.links.iter().flatten()))
                .copied()
                .collect()
        };
        self.0.iter().map(|(node, marks)| (node, named(marks))).collect()
    }

    pub fn apply(&self, node: &str, inventory: &mut Inventory, links: LinkMatrix) -> LinkMatrix {
        let Some(marks) = self.0.get(node) else { return links };
        inventory.amend(|card| {
            if marks.iter().any(|marks| marks.cards.contains(&card.index)) {
                card.outage.get_or_insert(Outage::MarkedDown);
            }
        });
        let cards = inventory.cards();
        LinkMatrix::from_fn(cards.len(), |a, b| {
            let is_down =
                marks.iter().any(|marks| marks.links.contains(&[cards[a].index, cards[b].index]));
            let link = links.between(a, b);
            if is_down { link.min(Link::by_numa(&cards[a], &cards[b])) } else { link }
        })
    }
}
