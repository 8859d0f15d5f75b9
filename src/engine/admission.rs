//! What can be said of a pod before it exists.

use super::ClusterState;
use crate::ledger::NodeInfo;
use crate::model::{
    Allowance, CardRequest, ContainerRequest, Memory, Reason, Request, Share, Usage, WHOLE,
};
use crate::placement::{self, CycleState, NodeInfoRef};

const WAITS: &str = "so it will stay Pending until a suitable node joins the cluster";

impl ClusterState {
    /// Fails only for a pod that no node could ever take. If only the present nodes are too small,
    /// even when empty and healthy, it returns a warning: an autoscaler may add others.
    pub fn could_ever_run(
        &self,
        namespace: &str,
        request: &Request,
    ) -> Result<Option<String>, String> {
        let alone =
            CycleState::new(request, &self.policies, false).map_err(|it| it.reason.to_string())?;
        let Some((info, reason)) = self.lasting_obstacle(namespace, request) else {
            let mut serving = self.serving(request).peekable();
            let is_unmatched = serving.peek().is_some() && !serving.any(|it| selects(request, it));
            return Ok(is_unmatched.then(|| {
                format!(
                    "no node with such cards matches this pod's node selector or affinity, {WAITS}"
                )
            }));
        };
        let fix = match reason {
            Reason::Quota { .. } => "ask for less, or have the quota raised".into(),
            Reason::CardsTooSmall(_) => "ask for less memory on each card".into(),
            // These may pass, as when a card comes back, so they never deny a pod.
            Reason::NotSelected | Reason::NoDirectRing | Reason::NumaSplit => {
                return Ok(Some(format!("no existing node can take this pod: {reason}")));
            }
            _ => {
                let sizes = placement::allowed_sizes(info.to_ref(), &alone);
                let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
                format!("ask for one of these numbers of cards: {}", sizes.join(", "))
            }
        };
        // A share of a card's memory would come to less on smaller cards.
        let mut containers = request.cards.iter().flat_map(|it| &it.containers);
        let is_over_quota = matches!(reason, Reason::Quota { left, unit, .. }
            if left == 0 || unit == Allowance::UNITS[1] || containers.all(|it| matches!(it.memory, Memory::MiB(_))));
        let selector = &request.membership.constraints.node.selector;
        match is_over_quota || selector.contains_key("kubernetes.io/hostname") {
            true => Err(format!("no node can ever take this pod: {reason}; {fix}")),
            false => {
                Ok(Some(format!("no existing node can take this pod, {WAITS}: {reason}; {fix}")))
            }
        }
    }

    /// If the pod selects some nodes and would fit none even if it were empty, the largest one's reason.
    pub(super) fn lasting_obstacle<'a>(
        &'a self,
        namespace: &str,
        request: &'a Request,
    ) -> Option<(&'a NodeInfo, Reason)> {
        let cycle = |multi_pod| {
            let quotas =
                self.ledger.quotas(namespace).iter().filter(|it| it.covers(&request.scopes));
            let cycle = CycleState::new(request, &self.policies, multi_pod).ok()?;
            Some(CycleState { allowances: quotas.cloned().collect(), ..cycle })
        };
        let (alone, in_job) = (cycle(false)?, cycle(true)?);
        let obstacles = self.serving(request).filter(|info| selects(request, info)).map(|info| {
            Some((info, obstacle_when_empty(info, &in_job).and(obstacle_when_empty(info, &alone))?))
        });
        let obstacles = obstacles.collect::<Option<Vec<_>>>()?;
        obstacles.into_iter().max_by_key(|(info, _)| info.usage.cards.len())
    }

    pub(super) fn serving<'a>(
        &'a self,
        request: &'a Request,
    ) -> impl Iterator<Item = &'a NodeInfo> {
        self.ledger.nodes().filter(|info| request.cards.iter().any(|it| info.serves(it)))
    }

    /// By the position of each container, the thousandths of a card that it takes. A slice counts by
    /// its memory alone and on the largest card, so that what fits a node never exceeds the node's total.
    pub fn millicards(&self, request: &Request) -> Vec<(usize, u64)> {
        let largest = |cards: &CardRequest| {
            let nodes = self.ledger.nodes().filter(|info| info.serves(cards));
            nodes.flat_map(|info| &info.usage.cards).map(|load| load.capacity.memory).max()
        };
        let mut sliced = request.cards.iter().filter(|it| it.needs_hand_over());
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

/// By its labels alone, since taints come and go.
fn selects(request: &Request, info: &NodeInfo) -> bool {
    let constraints = &request.membership.constraints.node;
    info.node.as_ref().is_some_and(|it| constraints.hurdle(&info.name, &it.labels, &[]).is_none())
}

fn confines(cards: &CardRequest) -> bool {
    cards.kind.plugin.confines && cards.pool.is_none()
}

/// What a claim needs is only our reading of it, which is no ground for a denial.
fn obstacle_when_empty(info: &NodeInfo, cycle: &CycleState) -> Option<Reason> {
    (!info.is_dra()).then_some(())?;
    let (usage, size) = (Usage::tally(info.inventory(), []), info.inventory()?.size);
    let empty = NodeInfoRef { usage: &usage, closed: None, faults: &[], ..info.to_ref() };
    match placement::place(empty, cycle).err()?.reason {
        Reason::TooFewCards { needed, present } if needed <= size || present == 0 => None,
        reason @ (Reason::TooFewCards { .. }
        | Reason::SizeNotAllowed(_)
        | Reason::CardsTooSmall(_)
        | Reason::NotSelected
        | Reason::NoDirectRing
        | Reason::NumaSplit
        | Reason::Quota { .. }) => Some(reason),
        _ => None,
    }
}
