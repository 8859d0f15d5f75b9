//! What can be said of a pod before it exists.

use super::ClusterState;
use crate::ledger::NodeInfo;
use crate::model::{CardRequest, ContainerRequest, Memory, Reason, Request, Share, Usage, WHOLE};
use crate::placement::{self, CycleState, NodeInfoRef};

impl ClusterState {
    /// Fails only for a pod that no node could take even if it were empty and healthy. A type of
    /// card that the cluster does not have yet is no reason: its nodes may be about to join.
    pub fn could_ever_run(&self, namespace: &str, request: &Request) -> Result<(), String> {
        let cycle = |multi_pod| {
            let cycle = CycleState::new(request, &self.policies, multi_pod)
                .map_err(|it| it.reason.to_string())?;
            Ok::<_, String>(CycleState {
                allowances: self.ledger.quotas(namespace).to_vec(),
                ..cycle
            })
        };
        let (alone, in_job) = (cycle(false)?, cycle(true)?);
        let nodes =
            self.ledger.nodes().filter(|info| request.cards.iter().any(|it| info.serves(it)));
        let obstacles = nodes.map(|info| {
            Some((info, lasting_obstacle(info, &in_job).and(lasting_obstacle(info, &alone))?))
        });
        // The largest machine's reason is the most useful.
        let obstacles = obstacles.collect::<Option<Vec<_>>>().unwrap_or_default();
        let Some((info, reason)) =
            obstacles.into_iter().max_by_key(|(info, _)| info.usage.cards.len())
        else {
            return Ok(());
        };
        let fix = match reason {
            Reason::Quota { .. } => "ask for less, or have the quota raised".into(),
            Reason::CardsTooSmall(_) => "ask for less memory on each card".into(),
            _ => {
                let sizes = placement::allowed_sizes(info.to_ref(), &alone);
                let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
                format!("ask for one of these numbers of cards: {}", sizes.join(", "))
            }
        };
        Err(format!("no node can ever take this pod: {reason}; {fix}"))
    }

    /// By the position of each container, the thousandths of a card that it takes. A slice counts by
    /// its memory alone and on the largest card, so that what fits a node never exceeds the node's total.
    pub fn millicards(&self, request: &Request) -> Vec<(usize, u64)> {
        let largest = |cards: &CardRequest| {
            let nodes = self.ledger.nodes().filter(|info| info.serves(cards));
            nodes.flat_map(|info| &info.usage.cards).map(|load| load.capacity.memory).max()
        };
        let mut sliced =
            request.cards.iter().filter(|it| it.pool.is_none() && !it.kind.plugin.is_dra);
        let Some((cards, memory)) =
            sliced.find_map(|it| Some((it, largest(it).filter(|&memory| memory > 0)?)))
        else {
            return Vec::new();
        };
        let amount = |container: &ContainerRequest| {
            let each = match container.memory {
                _ if cards.idle_only || container.cores == Share::ALL_CORES => WHOLE as u64,
                Memory::Percent(percent) => u64::from(percent) * 10,
                Memory::MiB(mib) => u64::from(mib) * WHOLE as u64 / u64::from(memory),
            };
            (container.position, each * container.count as u64)
        };
        cards.containers.iter().map(amount).collect()
    }

    /// Whether any node could serve the pod with a plugin that limits its share of a card.
    pub fn may_be_confined(&self, request: &Request) -> bool {
        let mut confining = request.cards.iter().filter(|it| confines(it));
        confining.any(|cards| self.ledger.nodes().any(|info| info.serves(cards)))
    }

    /// Whether every node that could serve the pod keeps its containers to their cards and shares.
    pub fn is_always_confined(&self, request: &Request) -> bool {
        let is_served = |cards: &CardRequest| self.ledger.nodes().any(|info| info.serves(cards));
        self.may_be_confined(request)
            && request.cards.iter().all(|it| confines(it) || !is_served(it))
    }
}

fn confines(cards: &CardRequest) -> bool {
    cards.kind.plugin.confines && cards.pool.is_none()
}

/// What a claim needs is only our reading of it, which is no ground for a denial.
fn lasting_obstacle(info: &NodeInfo, cycle: &CycleState) -> Option<Reason> {
    (!info.is_dra()).then_some(())?;
    let (usage, size) = (Usage::tally(info.inventory(), []), info.inventory()?.size);
    let empty = NodeInfoRef { usage: &usage, closed: None, faults: &[], ..info.to_ref() };
    match placement::place(empty, cycle).err()?.reason {
        Reason::TooFewCards { needed, present } if needed <= size || present == 0 => None,
        reason @ (Reason::TooFewCards { .. }
        | Reason::SizeNotAllowed(_)
        | Reason::CardsTooSmall(_)
        | Reason::Quota { .. }) => Some(reason),
        _ => None,
    }
}
