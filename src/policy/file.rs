//! The policy file as written: every key is optional.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, Error, Visitor};
use serde_saphyr::Spanned;

use super::conditions::{ConditionChanges, Xid};
use super::{Action, Audience, Delay, Policy};
use crate::model::{FaultLevel, Packing};
use crate::text::quoted;
use crate::yaml::{self, AnyCase};

pub(super) type Maybe<T> = Option<AnyCase<T>>;

pub(super) fn set<T: Copy>(value: &mut T, change: Maybe<T>) {
    *value = change.map_or(*value, |AnyCase(new)| new);
}

pub struct File {
    pub top: Changes,
    /// By name, in lower case.
    pub variants: BTreeMap<String, Changes>,
}

/// The key policy.yaml of the ConfigMap toposched-policy.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Policy")]
struct Document {
    #[schemars(with = "Option<u8>", range(min = 1, max = 1))]
    version: Option<Spanned<String>>,
    weights: Maybe<WeightChanges>,
    /// Among equally linked cards of a node.
    cards: Maybe<Packing>,
    /// The group-cards of gangs that name none; 0 for none.
    atomic_gpu_group_size: Option<u32>,
    /// How many nodes of each super-pod a gang with sp-block leaves free, if it can.
    reserve_nodes: Option<u32>,
    /// Evict pods of lower priority for a job that finds no room. If left out, only for whole cards.
    preemption: Option<bool>,
    make_room: Maybe<RoomChanges>,
    faults: Maybe<FaultChanges>,
    /// Named variants, which pods pick with the annotation toposched.io/policy.
    #[schemars(with = "Option<BTreeMap<String, Option<Changes>>>")]
    policies: Option<BTreeMap<String, Spanned<Maybe<Changes>>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Changes {
    weights: Maybe<WeightChanges>,
    /// Among equally linked cards of a node.
    cards: Maybe<Packing>,
    /// The group-cards of gangs that name none; 0 for none.
    atomic_gpu_group_size: Option<u32>,
    /// How many nodes of each super-pod a gang with sp-block leaves free, if it can.
    reserve_nodes: Option<u32>,
    /// Evict pods of lower priority for a job that finds no room. If left out, only for whole cards.
    preemption: Option<bool>,
    make_room: Maybe<RoomChanges>,
    faults: Maybe<FaultChanges>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WeightChanges {
    links: Option<Weight>,
    fragmentation: Option<Weight>,
    binpack: Option<Weight>,
    spread: Option<Weight>,
    fabric: Option<Weight>,
    health: Option<Weight>,
}

/// How long a job waits before each step, and how far the steps may go.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RoomChanges {
    /// Keep freed room from pods of lower priority.
    reserve_after: Option<Delay>,
    /// Keep it from later pods of the same priority too.
    reserve_from_equals_after: Option<Delay>,
    /// Move pods that have the annotation toposched.io/movable.
    move_after: Option<Delay>,
    /// The share of the cluster's cards that may be reserved.
    #[schemars(with = "Option<u8>", range(max = 100))]
    max_reserved_percent: Option<Percent>,
    /// How many pods may be on the move at once.
    max_moves: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FaultChanges {
    levels: Maybe<LevelChanges>,
    codes: Option<BTreeMap<String, AnyCase<Action>>>,
    nic_faults_apply_to: Maybe<Audience>,
    /// Evict the pods that an isolating fault hits, if a controller owns them.
    evict: Option<bool>,
    /// The node conditions that are faults, by type. Only at the top level of the file.
    conditions: Option<BTreeMap<String, Maybe<ConditionChanges>>>,
    /// The level of each XID that a node condition names. Only at the top level of the file.
    xids: Option<BTreeMap<Xid, AnyCase<FaultLevel>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct LevelChanges {
    notice: Maybe<Action>,
    sub_health: Maybe<Action>,
    isolating: Maybe<Action>,
}

impl File {
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(Document)
    }

    pub fn parse(text: &str) -> Result<Self, yaml::Error> {
        let AnyCase(Document {
            version,
            weights,
            cards,
            atomic_gpu_group_size,
            reserve_nodes,
            preemption,
            make_room,
            faults,
            policies,
        }) = yaml::parse(text)?;
        yaml::check_version(version)?;
        let mut variants = BTreeMap::new();
        for (name, changes) in policies.unwrap_or_default() {
            let twice =
                yaml::Error::at(&changes, format!("policy {} is defined twice", quoted(&name)));
            let faults = changes.value.as_ref().and_then(|AnyCase(it)| it.faults.as_ref());
            if faults.is_some_and(|AnyCase(it)| it.conditions.is_some() || it.xids.is_some()) {
                let why = "faults.conditions and faults.xids say how to read every node, so they \
                    belong at the top level; a named policy can use faults.codes";
                return Err(yaml::Error::at(&changes, why.to_owned()));
            }
            if variants.insert(name.to_lowercase(), changes.value.unwrap_or_default().0).is_some() {
                return Err(twice);
            }
        }
        Ok(Self {
            top: Changes {
                weights,
                cards,
                atomic_gpu_group_size,
                reserve_nodes,
                preemption,
                make_room,
                faults,
            },
            variants,
        })
    }
}

impl Changes {
    pub fn over(&self, mut policy: Policy) -> Policy {
        if let Some(AnyCase(changes)) = &self.weights {
            let weights = &mut policy.weights;
            for (weight, change) in [
                (&mut weights.links, changes.links),
                (&mut weights.fragmentation, changes.fragmentation),
                (&mut weights.binpack, changes.binpack),
                (&mut weights.spread, changes.spread),
                (&mut weights.fabric, changes.fabric),
                (&mut weights.health, changes.health),
            ] {
                *weight = change.map_or(*weight, |Weight(new)| new);
            }
        }
        set(&mut policy.cards, self.cards);
        set(&mut policy.preemption, self.preemption.map(AnyCase));
        set(&mut policy.preemption_for_slices, self.preemption.map(AnyCase));
        if let Some(AnyCase(changes)) = &self.make_room {
            let room = &mut policy.make_room;
            set(&mut room.reserve_after, changes.reserve_after.map(AnyCase));
            set(
                &mut room.reserve_from_equals_after,
                changes.reserve_from_equals_after.map(AnyCase),
            );
            set(&mut room.move_after, changes.move_after.map(AnyCase));
            set(
                &mut room.max_reserved_percent,
                changes.max_reserved_percent.map(|it| AnyCase(it.0)),
            );
            set(&mut room.max_moves, changes.max_moves.map(AnyCase));
        }
        set(&mut policy.atomic_gpu_group_size, self.atomic_gpu_group_size.map(AnyCase));
        set(&mut policy.reserve_nodes, self.reserve_nodes.map(AnyCase));
        if let Some(AnyCase(changes)) = &self.faults {
            let rules = &mut policy.faults;
            set(&mut rules.evict, changes.evict.map(AnyCase));
            set(&mut rules.nic_faults_apply_to, changes.nic_faults_apply_to);
            if let Some(AnyCase(levels)) = &changes.levels {
                set(&mut rules.levels.notice, levels.notice);
                set(&mut rules.levels.sub_health, levels.sub_health);
                set(&mut rules.levels.isolating, levels.isolating);
            }
            let codes = changes.codes.iter().flatten();
            rules.codes.extend(codes.map(|(code, action)| (code.to_uppercase().into(), action.0)));
            rules.xids.extend(changes.xids.iter().flatten().map(|(xid, level)| (xid.0, level.0)));
            for (kind, change) in changes.conditions.iter().flatten() {
                let known = rules.conditions.keys().find(|it| it.eq_ignore_ascii_case(kind));
                let rule = rules.conditions.entry(known.unwrap_or(kind).clone()).or_default();
                change.iter().for_each(|AnyCase(change)| change.apply(rule));
            }
        }
        policy
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u8")]
struct Percent(u8);

impl TryFrom<u8> for Percent {
    type Error = String;

    fn try_from(percent: u8) -> Result<Self, String> {
        let wrong = || format!("a percentage is a whole number from 0 to 100, not {percent}");
        (percent <= 100).then_some(Self(percent)).ok_or_else(wrong)
    }
}

#[derive(Clone, Copy, JsonSchema)]
struct Weight(#[schemars(range(max = 100))] u8);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Read as text, so that `10`, `"10"` and `10.0` are one value and all mistakes one message.
        deserializer.deserialize_str(WeightVisitor)
    }
}

struct WeightVisitor;

impl Visitor<'_> for WeightVisitor {
    type Value = Weight;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number from 0 to 100")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Weight, E> {
        match text.trim().parse::<f64>() {
            Ok(weight @ 0.0..=100.0) if weight.fract() == 0.0 => Ok(Weight(weight as u8)),
            _ => Err(E::custom(format!(
                "a weight is a whole number from 0 to 100, not {}",
                quoted(text)
            ))),
        }
    }
}
