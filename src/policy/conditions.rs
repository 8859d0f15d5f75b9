//! What a node condition means, so that a new source of faults needs no code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::{Maybe, set};
use crate::model::FaultLevel;
use crate::text::quoted;
use crate::yaml::AnyCase;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    pub bad_when: bool,
    pub level: FaultLevel,
    pub affects: Affects,
    pub code_is_xid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Affects {
    Cards,
    Links,
    Network,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ConditionChanges {
    /// The status that means a fault: true unless given.
    bad_when: Option<bool>,
    /// Isolating unless given.
    level: Maybe<FaultLevel>,
    /// The cards unless given.
    affects: Maybe<Affects>,
    /// An ErrorCode in its message is an XID.
    code_is_xid: Option<bool>,
}

/// The number of an XID, as in 79 or XID79.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct Xid(pub u16);

impl TryFrom<String> for Xid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.to_uppercase().trim_start_matches("XID").trim().parse();
        number.map(Self).map_err(|_| format!("{} is not an XID, such as 79", quoted(&text)))
    }
}

impl Default for ConditionRule {
    fn default() -> Self {
        let (level, affects) = (FaultLevel::Isolating, Affects::Cards);
        Self { bad_when: true, level, affects, code_is_xid: false }
    }
}

impl ConditionChanges {
    pub fn apply(&self, rule: &mut ConditionRule) {
        set(&mut rule.bad_when, self.bad_when.map(AnyCase));
        set(&mut rule.level, self.level);
        set(&mut rule.affects, self.affects);
        set(&mut rule.code_is_xid, self.code_is_xid.map(AnyCase));
    }
}
