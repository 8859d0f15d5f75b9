//! The operator's topology file. What it says wins over labels and over what plugins publish.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::pattern::Hostlist;
use super::profile::{self, BUILT_IN, Profile};
use crate::model::{Inventory, LinkMatrix, Strings};
use crate::text::{quoted, unknown};
use crate::yaml::{self, AnyCase, Error};

/// The key that holds the topology in its ConfigMap.
pub const KEY: &str = "topology.yaml";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The first that matches a node decides.
    machines: Vec<Machine>,
    profiles: Vec<Arc<Profile>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Machine {
    nodes: Vec<Hostlist>,
    selector: Strings,
    profile: Option<Arc<Profile>>,
    /// By card index: the primary NIC, then the backups.
    nics: BTreeMap<u32, Vec<Arc<str>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: Option<Spanned<String>>,
    machines: Option<Vec<Spanned<AnyCase<WrittenMachine>>>>,
    profiles: Option<Vec<Spanned<AnyCase<profile::Written>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenMachine {
    nodes: Vec<Spanned<String>>,
    node_selector: Strings,
    profile: Option<Spanned<String>>,
    nics: BTreeMap<u32, Vec<Arc<str>>>,
}

impl Topology {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let AnyCase(Document { version, machines, profiles }) = yaml::parse(text)?;
        yaml::check_version(version)?;
        let mut topology = Self::default();
        for written in profiles.unwrap_or_default() {
            let here = Error::at(&written, String::new());
            let profile = Profile::new(written.value.0)?;
            if profile.name.is_empty()
                || topology.profiles.iter().any(|other| other.name == profile.name)
            {
                return Err(Error {
                    message: format!(
                        "a profile needs a name of its own, not {}",
                        quoted(&profile.name)
                    ),
                    ..here
                });
            }
            topology.profiles.push(Arc::new(profile));
        }
        for written in machines.unwrap_or_default() {
            let machine = topology.machine(&written.value.0)?;
            if machine.nodes.is_empty() && machine.selector.is_empty() {
                return Err(Error::at(&written, "a machine needs nodes or a nodeSelector".into()));
            }
            topology.machines.push(machine);
        }
        Ok(topology)
    }

    fn machine(&self, written: &WrittenMachine) -> Result<Machine, Error> {
        let hostlist = |text: &Spanned<String>| {
            Hostlist::parse(&text.value).map_err(|why| Error::at(text, why))
        };
        let profile = |name: &Spanned<String>| {
            let found = self
                .all_profiles()
                .find(|profile| profile.name.eq_ignore_ascii_case(name.value.trim()));
            let names = self.all_profiles().map(|profile| profile.name.as_str());
            found.cloned().ok_or_else(|| Error::at(name, unknown("profile", &name.value, names)))
        };
        Ok(Machine {
            nodes: written.nodes.iter().map(hostlist).collect::<Result<_, _>>()?,
            selector: written.node_selector.clone(),
            profile: written.profile.as_ref().map(profile).transpose()?,
            nics: written.nics.clone(),
        })
    }

    /// The operator's first, so that they can replace a built-in one.
    fn all_profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.profiles.iter().chain(BUILT_IN.iter())
    }

    /// The profile that each machine entry names, and the names of the file's own profiles.
    pub fn summary(&self) -> (Vec<Option<&str>>, Vec<&str>) {
        let machines = self
            .machines
            .iter()
            .map(|machine| machine.profile.as_ref().map(|profile| &*profile.name));
        (machines.collect(), self.profiles.iter().map(|profile| &*profile.name).collect())
    }

    /// Gives the inventory its machine's rules and NICs, and returns its links. `measured` says
    /// that `links` come from the device plugin, which knows better than a built-in profile.
    pub fn describe(
        &self,
        name: &str,
        labels: &Strings,
        inventory: &mut Inventory,
        links: LinkMatrix,
        measured: bool,
    ) -> LinkMatrix {
        let machine = self.machines.iter().find(|machine| {
            (machine.nodes.is_empty() || machine.nodes.iter().any(|list| list.contains(name)))
                && machine.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        });
        let profile = (machine.and_then(|machine| machine.profile.as_ref()))
            .or_else(|| {
                self.all_profiles()
                    .find(|profile| profile.fits(&profile.matches, labels, inventory))
            })
            .or_else(|| {
                self.all_profiles()
                    .find(|profile| profile.fits(&profile.guesses, labels, inventory))
            });
        if let Some(machine) = machine {
            inventory.name_nics(|card| machine.nics.get(&card).cloned().unwrap_or_default());
        }
        let Some(profile) = profile else { return links };
        inventory.rules = profile.rules.clone();
        let operators = machine.is_some_and(|machine| machine.profile.is_some())
            || self.profiles.contains(profile);
        if measured && !operators { links } else { profile.links(inventory.cards(), &links) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named_with_their_place() {
        for (text, expected) in [
            (
                "machines:\n- {nodes: [a], profile: dgx1-v100}",
                "line 2, column 25: unknown profile `dgx1-v100`; did you mean `dgx-1-v100`?",
            ),
            ("machines:\n- {nodes: ['a[2-1]']}", "line 2, column 12: `a[2-1]` is not a node name"),
            ("machines:\n- {profile: nvswitch}", "line 2, column 3: a machine needs nodes"),
            (
                "profiles:\n- {name: a, links: [{link: HCSS}]}",
                "line 2, column 28: unknown link `HCSS`; did you mean `HCCS`?",
            ),
            ("profiles:\n- {name: a, rules: [{allow: [{sizes: [0]}]}]}", "`0` is not a size"),
            (
                "profiles:\n- {name: a, rules: [{allow: [{sizes: [2], within: 0}]}]}",
                "a group has 1 to 128 cards",
            ),
            ("profiles: [{name: a}, {name: A}]", "a name of its own"),
        ] {
            let error = Topology::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
