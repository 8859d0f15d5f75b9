//! The operator's topology file. What it says wins over labels and over what plugins publish.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::fabric::{Fabric, WrittenGroup, WrittenLevel};
use super::hostlist::Hostlists;
use super::machine::{Machine, Outages, WrittenDown, WrittenMachine};
use super::profile::{self, BUILT_IN, Profile};
use crate::model::{Inventory, LinkMatrix, Strings};
use crate::text::{counted, quoted};
use crate::yaml::{self, AnyCase, Error};

/// The key that holds the topology in its ConfigMap.
pub const KEY: &str = "topology.yaml";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub fabric: Fabric,
    /// The first that matches a node decides.
    pub(super) machines: Vec<Machine>,
    pub(super) profiles: Vec<Arc<Profile>>,
    pub(super) outages: Outages,
}

/// The key topology.yaml of the ConfigMap toposched-topology.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Topology")]
struct Document {
    #[schemars(with = "Option<u8>", range(min = 1, max = 1))]
    version: Option<Spanned<String>>,
    /// Widest first.
    levels: Option<Vec<AnyCase<WrittenLevel>>>,
    groups: Option<Vec<AnyCase<WrittenGroup>>>,
    /// The first entry that matches a node decides.
    #[schemars(with = "Option<Vec<WrittenMachine>>")]
    machines: Option<Vec<Spanned<AnyCase<WrittenMachine>>>>,
    #[schemars(with = "Option<Vec<profile::Written>>")]
    profiles: Option<Vec<Spanned<AnyCase<profile::Written>>>>,
    #[schemars(with = "Option<Vec<WrittenDown>>")]
    down: Option<Vec<Spanned<AnyCase<WrittenDown>>>>,
}

/// How a pasted matrix compares with one node that it is meant for.
#[derive(Debug)]
pub struct MatrixFit {
    /// The matrix's line and column.
    pub place: (u64, u64),
    /// Set if the two have different numbers of cards. The matrix is then passed over.
    pub mismatch: Option<Error>,
}

impl Topology {
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(Document)
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let AnyCase(Document { version, levels, groups, machines, profiles, down }) =
            yaml::parse(text)?;
        yaml::check_version(version)?;
        let mut hostlists = Hostlists::default();
        let mut topology = Self {
            fabric: Fabric::new(
                levels.unwrap_or_default(),
                &groups.unwrap_or_default(),
                &mut hostlists,
            )?,
            outages: Outages::new(down.unwrap_or_default(), &mut hostlists)?,
            ..Self::default()
        };
        for written in profiles.unwrap_or_default() {
            let place = Some(yaml::place(&written));
            let profile = Profile::new(written.value.0)?;
            if profile.name.is_empty()
                || topology.profiles.iter().any(|other| other.name == profile.name)
            {
                let message =
                    format!("a profile needs a unique name, not {}", quoted(&profile.name));
                return Err(Error { place, message });
            }
            topology.profiles.push(Arc::new(profile));
        }
        for written in machines.unwrap_or_default() {
            let machine = Machine::new(&written, topology.all_profiles(), &mut hostlists)?;
            topology.machines.push(machine);
        }
        Ok(topology)
    }

    /// The operator's first, so that they can replace a built-in one.
    fn all_profiles(&self) -> impl Iterator<Item = &Arc<Profile>> + Clone {
        self.profiles.iter().chain(BUILT_IN.iter())
    }

    /// For each machine entry, its profile and its matrix's number of cards.
    pub fn machines(&self) -> impl ExactSizeIterator<Item = (Option<&str>, Option<usize>)> {
        self.machines.iter().map(|machine| {
            (
                machine.profile.as_ref().map(|profile| &*profile.name),
                machine.matrix.as_ref().map(|(matrix, _)| matrix.cards()),
            )
        })
    }

    pub fn profile_names(&self) -> Vec<&str> {
        self.profiles.iter().map(|profile| &*profile.name).collect()
    }

    /// Gives the inventory its machine's rules, NICs and outages, and amends its `links`.
    /// `measured` says that those come from the plugin, which knows better than a built-in profile.
    pub fn describe(
        &self,
        name: &str,
        labels: &Strings,
        inventory: &mut Inventory,
        links: &mut LinkMatrix,
        measured: bool,
    ) -> Option<MatrixFit> {
        let machine = self.machines.iter().find(|machine| machine.matches(name, labels));
        let named = machine.and_then(|machine| machine.profile.as_ref());
        let profile = named
            .or_else(|| {
                self.all_profiles()
                    .find(|profile| profile.fits(&profile.matches, labels, inventory))
            })
            .or_else(|| {
                self.all_profiles()
                    .find(|profile| profile.fits(&profile.guesses, labels, inventory))
            });
        if let Some(profile) = profile {
            inventory.rules = profile.rules.clone();
            if !measured || named.is_some() || self.profiles.contains(profile) {
                *links = profile.links(inventory.cards(), links);
            }
        }
        if let Some(machine) = machine {
            inventory.amend(|card| {
                card.nics = machine.nics.get(&card.index).cloned().unwrap_or_default()
            });
        }
        let fit = machine.and_then(|machine| machine.matrix.as_ref()).map(|(matrix, place)| {
            let (pasted, present) = (matrix.cards(), inventory.cards().len());
            if pasted == present {
                let mut numas = (0..pasted).map(|position| matrix.numa(position));
                inventory.amend(|card| card.numa = numas.next().flatten().unwrap_or(card.numa));
                *links = matrix.links(inventory.cards());
            }
            let message = format!(
                "the matrix has {}, but node {name} has {present}",
                counted(pasted, "card")
            );
            MatrixFit {
                place: *place,
                mismatch: (pasted != present).then_some(Error { place: Some(*place), message }),
            }
        });
        *links = self.outages.apply(name, inventory, std::mem::take(links));
        fit
    }
}
