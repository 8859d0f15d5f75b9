//! Node conditions, read by the rules in the policy. Only NVSentinel's messages name the card:
//!
//! ```text
//! ErrorCode:119 GPU:3 GPU_UUID:GPU-a1 PCI:0000:17:00 free text Recommended Action=COMPONENT_RESET;
//! ```

use std::sync::LazyLock;

use regex::Regex;

use crate::k8s::objects::{Condition, Node};
use crate::model::{CardSet, Fault, FaultScope, Inventory, Link, LinkMatrix, MAX_CARDS};
use crate::policy::{Action, Affects, ConditionRule, FaultRules};
use crate::text::{line, pattern};

/// Of one condition.
const MAX_FAULTS: usize = 2 * MAX_CARDS;

/// The links that a fault affects fall back to PCIe.
pub fn read(
    node: &Node,
    inventory: &Inventory,
    links: &mut LinkMatrix,
    rules: &FaultRules,
) -> Vec<Fault> {
    let (mut faults, mut unlinked) = (Vec::new(), CardSet::EMPTY);
    for condition in &node.status.conditions {
        let is_bad = |rule: &&ConditionRule| {
            condition.status.eq_ignore_ascii_case(&rule.bad_when.to_string())
        };
        let Some(rule) = rules.condition(&condition.r#type).filter(is_bad) else { continue };
        let reader = Reader { condition, rule, rules, inventory };
        for fault in reader.faults().take(MAX_FAULTS) {
            if rule.affects == Affects::Links && rules.action(&fault) != Action::Ignore {
                unlinked = unlinked
                    | inventory.matching(|card| {
                        [FaultScope::Node, FaultScope::Card { card: card.index }]
                            .contains(&fault.scope)
                    });
            }
            if !faults.iter().any(|it: &Fault| (&it.code, &it.scope) == (&fault.code, &fault.scope))
            {
                faults.push(fault);
            }
        }
    }
    if !unlinked.is_empty() {
        let cards = inventory.cards();
        *links = LinkMatrix::from_fn(links.cards(), |a, b| match links.between(a, b) {
            link if link.is_direct() && unlinked.meets(CardSet::only(a).with(b)) => {
                Link::by_numa(&cards[a], &cards[b])
            }
            link => link,
        });
    }
    faults
}

struct Reader<'a> {
    condition: &'a Condition,
    rule: &'a ConditionRule,
    rules: &'a FaultRules,
    inventory: &'a Inventory,
}

impl Reader<'_> {
    fn faults(&self) -> impl Iterator<Item = Fault> {
        let message = self.condition.message.trim();
        let is_list = ["Recommended Action=", "ErrorCode:", "GPU_UUID:"]
            .iter()
            .any(|it| message.contains(it));
        let entries: Vec<&str> =
            if is_list { message.split_inclusive(';').collect() } else { vec![message] };
        let is_several = entries.len() > 1;
        // A long list is cut off, perhaps in the middle of an id.
        let is_whole = move |entry: &&str| !is_several || entry.ends_with(';');
        entries.into_iter().filter(is_whole).flat_map(|entry| self.faults_in(entry))
    }

    fn faults_in(&self, entry: &str) -> impl Iterator<Item = Fault> + use<> {
        let Self { condition, rule, rules, .. } = self;
        let xids = self.xids(entry).into_iter();
        let level = |xid: &u16| rules.xids.get(xid).copied().unwrap_or(rule.level);
        let (code, level) = match xids.max_by_key(level) {
            Some(xid) => (format!("XID{xid}"), level(&xid)),
            None => (condition.r#type.clone(), rule.level),
        };
        let words = [entry.trim().trim_end_matches(';'), &condition.reason];
        let description = words.into_iter().find(|it| !it.is_empty()).map(|it| line(it).into());
        let fault = move |scope| Fault {
            description: Clone::clone(&description),
            ..Fault::new(&code, level, scope)
        };
        self.scopes(entry).into_iter().map(fault)
    }

    fn xids(&self, entry: &str) -> Vec<u16> {
        // As in `NvidiaXID79Error` and in the kernel's `Xid (PCI:0000:3b:00): 79`, but not in `SXid 12028`.
        static XID: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)(?:^|[^s])xid(?: \(PCI:[^)]*\))?[ :=_-]*([0-9]+)"));
        let coded = values(entry, "ErrorCode:").filter(|_| self.rule.code_is_xid);
        let mentions =
            [entry, &self.condition.reason].into_iter().flat_map(|it| XID.captures_iter(it));
        let mentioned = mentions.filter_map(|found| Some(found.get(1)?.as_str()));
        coded.chain(mentioned).filter_map(|number| number.parse().ok()).collect()
    }

    /// By id if the entry has any, else by index. Where no card can be singled out, the node.
    fn scopes(&self, entry: &str) -> Vec<FaultScope> {
        let is_network = self.rule.affects == Affects::Network;
        let of_card = |name: &str| {
            let card = self.inventory.card_called(name)?.index;
            Some(if is_network {
                FaultScope::CardNetwork { card }
            } else {
                FaultScope::Card { card }
            })
        };
        let by_id = values(entry, "GPU_UUID:")
            .map(|id| of_card(id).unwrap_or(FaultScope::MissingCard { id: line(id).into() }));
        let mut scopes: Vec<_> = by_id.collect();
        if scopes.is_empty() {
            scopes.extend(values(entry, "GPU:").filter_map(of_card));
        }
        match scopes.is_empty() || self.inventory.of_pool(None).is_empty() {
            true => vec![if is_network { FaultScope::Network } else { FaultScope::Node }],
            false => scopes,
        }
    }
}

fn values<'a>(entry: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let words = entry.split(|it: char| it.is_whitespace() || it == ';');
    words.filter_map(move |word| word.strip_prefix(key)).filter(|value| !value.is_empty())
}
