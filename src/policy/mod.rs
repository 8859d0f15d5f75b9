//! Weights and switches: what the operator prefers.

mod conditions;
mod delay;
mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Fault, FaultLevel, Packing, Reason, Refusal, Request};
use crate::{text, yaml};
pub use conditions::{Affects, ConditionRule};
pub use delay::Delay;
use file::File;

/// The key that holds a policy in its ConfigMap.
pub const KEY: &str = "policy.yaml";

const DEFAULT_NAME: &str = "default";
const DEFAULT: &str = include_str!("../../policies/default.yaml");
const VARIANTS: [(&str, &str); 3] = [
    ("binpack", include_str!("../../policies/binpack.yaml")),
    ("spread", include_str!("../../policies/spread.yaml")),
    ("topology", include_str!("../../policies/topology.yaml")),
];

/// Every policy that a pod can name. A clone is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Policies(Arc<BTreeMap<String, Arc<Policy>>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub weights: Weights,
    pub cards: Packing,
    /// For gangs that name no `group-cards`. 0 for none.
    pub atomic_gpu_group_size: u32,
    /// The nodes of each super-pod that a gang with blocks there leaves free, if it can.
    pub reserve_nodes: u32,
    /// Pods under this policy may have others of lower priority evicted.
    pub preemption: bool,
    /// That also goes for pods that ask for a part of a card, which no stock scheduler can count.
    pub preemption_for_slices: bool,
    pub make_room: MakeRoom,
    pub faults: FaultRules,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MakeRoom {
    pub reserve_after: Delay,
    pub reserve_from_equals_after: Delay,
    pub move_after: Delay,
    pub max_reserved_percent: u8,
    pub max_moves: u32,
}

impl Policy {
    pub fn lets_preempt(&self, request: &Request) -> bool {
        self.preemption
            && !request.never_preempts
            && (self.preemption_for_slices || request.wants_whole_cards())
    }
}

/// Each from 0 to 100.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Weights {
    pub links: u8,
    pub fragmentation: u8,
    pub binpack: u8,
    pub spread: u8,
    pub fabric: u8,
    pub health: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultRules {
    levels: LevelActions,
    /// Keyed in upper case, since codes are hexadecimal.
    codes: BTreeMap<Arc<str>, Action>,
    pub nic_faults_apply_to: Audience,
    /// Evict the pods that an isolating fault hits, even if their job has not asked for that.
    pub evict: bool,
    /// By the type of a node condition, in which `*` stands for any run of characters.
    conditions: BTreeMap<String, ConditionRule>,
    pub xids: BTreeMap<u16, FaultLevel>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct LevelActions {
    notice: Action,
    sub_health: Action,
    isolating: Action,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Ignore,
    Avoid,
    #[default]
    Isolate,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Audience {
    #[default]
    All,
    Rdma,
}

impl FaultRules {
    pub fn action(&self, fault: &Fault) -> Action {
        if fault.is_maintenance() {
            return Action::Isolate;
        }
        let by_level = match fault.level {
            FaultLevel::Notice => self.levels.notice,
            FaultLevel::SubHealth => self.levels.sub_health,
            FaultLevel::Isolating => self.levels.isolating,
        };
        let by_code = self.codes.iter().find(|(code, _)| code.eq_ignore_ascii_case(&fault.code));
        by_code.map_or(by_level, |(_, &action)| action)
    }

    pub fn isolates(&self, fault: &Fault) -> bool {
        self.action(fault) == Action::Isolate
    }

    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.codes.keys().map(|code| &**code)
    }

    pub fn condition_patterns(&self) -> impl Iterator<Item = &str> {
        self.conditions.keys().map(String::as_str)
    }

    /// The most specific rule for node conditions of this type.
    pub fn condition(&self, kind: &str) -> Option<&ConditionRule> {
        let matching = self.conditions.iter().filter(|(pattern, _)| text::glob(pattern, kind));
        let best = matching.max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()));
        best.map(|(_, rule)| rule)
    }
}

impl Policies {
    pub fn schema() -> schemars::Schema {
        File::schema()
    }

    /// Lays a policy file over the built-in default. Each variant starts from the result.
    pub fn parse(text: &str) -> Result<Self, yaml::Error> {
        let file = File::parse(text)?;
        let unset = Policy { preemption: true, ..Policy::default() };
        let base = file.top.over(File::parse(DEFAULT)?.top.over(unset));
        let mut policies = BTreeMap::from([(DEFAULT_NAME.to_owned(), base.clone())]);
        for (name, text) in VARIANTS {
            policies.insert(name.to_owned(), File::parse(text)?.top.over(base.clone()));
        }
        for (name, changes) in file.variants {
            let start = policies.remove(&name).unwrap_or_else(|| base.clone());
            policies.insert(name, changes.over(start));
        }
        Ok(Self(Arc::new(
            policies.into_iter().map(|(name, policy)| (name, policy.into())).collect(),
        )))
    }

    /// `name` is in lower case.
    pub fn get(&self, name: Option<&str>) -> Result<&Arc<Policy>, Refusal> {
        let name = name.unwrap_or(DEFAULT_NAME);
        let unknown = || text::unknown("policy", name, self.0.keys().map(String::as_str));
        self.0.get(name).ok_or_else(|| Reason::invalid(unknown()).unresolvable())
    }

    /// Those of the default policy, by which nodes are read.
    pub fn fault_rules(&self) -> FaultRules {
        self.get(None).map(|policy| policy.faults.clone()).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Policy)> {
        self.0.iter().map(|(name, policy)| (name.as_str(), &**policy))
    }
}

impl Default for Policies {
    #[allow(
        clippy::expect_used,
        reason = "no input reaches it, and a test parses the built-in files"
    )]
    fn default() -> Self {
        Self::parse("").expect("the built-in policies are valid")
    }
}
