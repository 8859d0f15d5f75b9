//! What can be said of a pod before it exists.

use super::Engine;
use crate::ledger::NodeState;
use crate::model::{Inventory, Reason, Request, Usage};
use crate::placement::{self, Goal, Host};

impl Engine {
    /// Fails only for a pod that no node could take even if it were empty and healthy. A kind of
    /// card that the cluster does not have yet is no reason: its nodes may be about to join.
    pub fn could_ever_run(&self, namespace: &str, request: &Request) -> Result<(), String> {
        let policies = self.policies.load();
        let allowances = self.ledger.quotas(namespace);
        let goal = |request, multi_pod| {
            Goal::new(request, &policies, multi_pod)
                .map(|goal| Goal { allowances: allowances.clone(), ..goal })
        };
        let goals =
            [goal(request, false), goal(request, true)].into_iter().collect::<Result<Vec<_>, _>>();
        let goals = goals.map_err(|refusal| refusal.reason.to_string())?;
        let (mut has_hope, mut obstacle) = (false, None);
        self.ledger.for_each_node(|node, state| {
            let is_of_kind = |inventory: &Inventory| {
                request.cards.iter().any(|way| way.kind == *inventory.kind())
            };
            if !has_hope && state.inventory().is_some_and(is_of_kind) {
                match lasting_obstacle(state, &goals[0])
                    .filter(|_| lasting_obstacle(state, &goals[1]).is_some())
                {
                    // The largest machine's is the most useful.
                    Some(reason) => {
                        let found = (state.usage.cards.len(), node.clone(), reason);
                        obstacle = obstacle
                            .take()
                            .into_iter()
                            .chain([found])
                            .max_by_key(|(cards, ..)| *cards);
                    }
                    None => has_hope = true,
                }
            }
        });
        let Some((_, node, reason)) = obstacle.filter(|_| !has_hope) else { return Ok(()) };
        let fix = match reason {
            Reason::Quota { .. } => "ask for less, or have the quota raised".into(),
            Reason::CardsTooSmall(_) => "ask for less memory on each card".into(),
            _ => {
                let sizes = self
                    .ledger
                    .read(&node, |state| placement::allowed_sizes(state.host(), &goals[0]));
                let sizes: Vec<String> = sizes.iter().flatten().map(usize::to_string).collect();
                format!("ask for one of these numbers of cards: {}", sizes.join(", "))
            }
        };
        Err(format!("no node can ever take this pod: {reason}; {fix}"))
    }

    /// Whether every node that could serve the pod keeps its containers to their cards and shares.
    pub fn is_always_confined(&self, request: &Request) -> bool {
        // The plugins that speak HAMi's lock are the ones that do.
        let unconfined = request.cards.iter().filter(|way| !way.kind.contract.plugin_unlocks);
        let mut is_confined = unconfined.clone().count() < request.cards.len();
        self.ledger.for_each_node(|_, state| {
            is_confined &= !unconfined.clone().any(|way| {
                state.inventory().is_some_and(|inventory| *inventory.kind() == way.kind)
            });
        });
        is_confined
    }
}

fn lasting_obstacle(state: &NodeState, goal: &Goal) -> Option<Reason> {
    let (usage, size) = (Usage::tally(state.inventory(), []), state.inventory()?.size);
    let refusal =
        placement::place(Host { usage: &usage, closure: None, faults: &[], ..state.host() }, goal)
            .err()?;
    match refusal.reason {
        Reason::TooFewCards { needed, .. } if needed <= size => None,
        reason @ (Reason::TooFewCards { .. }
        | Reason::SizeNotAllowed(_)
        | Reason::CardsTooSmall(_)
        | Reason::Quota { .. }) => Some(reason),
        _ => None,
    }
}
