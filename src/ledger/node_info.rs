use std::sync::{Arc, LazyLock};

use super::hand_over::{History, ReportWait};
use super::{Choice, HandOver, Hold, Mismatch, Owner, Stage, Time, Trials};
use crate::model::{
    CardId, CardRequest, ClosedReason, FaultReport, Grant, Inventory, LinkMatrix, Node, NodeName,
    PodRef, Queue, Reason, Refusal, Request, Scalars, Usage,
};
use crate::placement::{self, CycleState, NodeInfoRef, Placement, WasteModel};
use crate::topology::Links;

/// All that is known of one node. Pods and faults may be seen before the node itself.
#[derive(Clone, Default)]
pub struct NodeInfo {
    pub name: NodeName,
    /// A small number that no other node has at the same time, for indexing tables.
    pub slot: usize,
    pub node: Option<Node>,
    pub faults: Vec<FaultReport>,
    pub holds: Vec<Hold>,
    /// The sum of the hard holds.
    pub usage: Usage,
    pub closed: Option<ClosedReason>,
    /// Some holds are for pods that are not bound, and so may block one pod and not another.
    pub has_tentative_holds: bool,
    pub(super) links: Option<Arc<Links>>,
    pub(super) waste_model: Option<Arc<WasteModel>>,
    /// What is wrong with the node's own data.
    pub(super) data_error: Option<String>,
    /// Why the node's lock cannot be cleared.
    pub(super) stuck_lock: Option<String>,
    /// The last pod that got cards here from another scheduler, and until when that closes the node.
    pub(super) foreign_grant: Option<(PodRef, Time)>,
    /// The ids of the most cards that the node has listed.
    pub(super) known_cards: Arc<[CardId]>,
    pub(super) history: History,
    pub(super) hand_over: HandOver,
    pub(super) queue: Queue,
    /// One more bind would probably time out.
    pub(super) is_busy: bool,
    /// The mismatch that keeps the node closed, and until when.
    pub(super) mismatch: Option<(Mismatch, Time)>,
    /// The kubelet's last rejection, while that keeps the node closed.
    rejection: Option<String>,
}

impl NodeInfo {
    pub(super) fn new(name: &NodeName, slot: usize) -> Self {
        Self { name: name.clone(), slot, ..Self::default() }
    }

    pub fn inventory(&self) -> Option<&Inventory> {
        self.node.as_ref()?.inventory.as_ref()
    }

    /// Whether a DRA driver offers its cards.
    pub fn is_dra(&self) -> bool {
        self.inventory().is_some_and(|inventory| inventory.kind().plugin.is_dra)
    }

    /// Whether its cards are of the type that the request needs.
    pub fn serves(&self, request: &CardRequest) -> bool {
        self.inventory().is_some_and(|inventory| *inventory.kind() == request.kind)
    }

    /// Whether the scheduler's checks of labels and taints let the pod on.
    pub fn matches_selector_and_taints(&self, request: &Request) -> bool {
        let constraints = &request.membership.constraints.node;
        let passes = |it: &Node| constraints.hurdle(&self.name, &it.labels, &it.taints).is_none();
        self.node.as_ref().is_some_and(passes)
    }

    /// Whether the scheduler, which knows only of bound pods, finds CPU, memory and the like.
    pub fn has_host_room_for(&self, request: &Request) -> bool {
        placement::host_room(NodeInfoRef { usage: &self.promised(), ..self.to_ref() }, request) > 0
    }

    /// In thousandths of a card.
    pub fn size_of(&self, hold: &Hold) -> usize {
        self.size_of_grants(&hold.grants)
    }

    pub fn size_of_choice(&self, choice: &Choice) -> usize {
        self.size_of_grants(&placement::grants_of(
            &choice.request,
            choice.alternative,
            &choice.assignment,
        ))
    }

    fn size_of_grants(&self, grants: &[Grant]) -> usize {
        let capacity = self.usage.cards.first().map(|load| load.capacity).unwrap_or_default();
        grants.iter().map(|grant| placement::size_of_share(grant.share, capacity)).sum()
    }

    #[inline]
    pub fn links(&self) -> &Links {
        static NO_LINKS: LazyLock<Links> = LazyLock::new(|| Links::new(LinkMatrix::default()));
        self.links.as_deref().unwrap_or_else(|| &NO_LINKS)
    }

    #[inline]
    pub fn waste_model(&self) -> &WasteModel {
        static NO_WASTE: LazyLock<WasteModel> = LazyLock::new(|| WasteModel::new(&[], 0.0));
        self.waste_model.as_deref().unwrap_or_else(|| &NO_WASTE)
    }

    #[inline]
    pub fn to_ref(&self) -> NodeInfoRef<'_> {
        static NO_SCALARS: LazyLock<Scalars> = LazyLock::new(Scalars::default);
        NodeInfoRef {
            waste_model: self.waste_model(),
            inventory: self.inventory(),
            closed: self.closed,
            faults: &self.faults,
            links: self.links(),
            usage: &self.usage,
            allocatable: self.node.as_ref().map(|node| node.allocatable).unwrap_or_default(),
            scalars: self.node.as_ref().map_or_else(|| &*NO_SCALARS, |node| &node.scalars),
            address: self.node.as_ref().map_or(&[], |node| &node.address),
            queue: self.queue,
        }
    }

    /// Places an unbound pod beside the holds that block it.
    pub fn place(
        &self,
        uid: &str,
        cycle: &CycleState,
        trials: Trials,
    ) -> Result<Placement, Refusal> {
        if !self.has_tentative_holds {
            return placement::place(self.to_ref(), cycle);
        }
        let blocks = |hold: &Hold| hold.blocks(uid, cycle, trials);
        let placed = self.place_beside(cycle, blocks).map(|placement| {
            // A higher priority may take the room that pods were evicted for, but does so last.
            let is_owed = |hold: &Hold| {
                hold.is_nominated() && !hold.is_for_starving_job() && !hold.is_for(uid, cycle)
            };
            let spares = || self.place_beside(cycle, |hold| blocks(hold) || is_owed(hold)).ok();
            match self.holds.iter().any(|hold| is_owed(hold) && !blocks(hold)) {
                true => spares().unwrap_or(Placement { displaces: true, ..placement }),
                false => placement,
            }
        });
        placed.or_else(|refusal| {
            let without = |goes: &dyn Fn(&Hold) -> bool| {
                self.holds.iter().any(|hold| blocks(hold) && goes(hold)).then_some(())?;
                self.place_beside(cycle, |hold| blocks(hold) && !goes(hold)).ok()
            };
            if let Some(placement) = without(&|hold| hold.yields_to(cycle, trials)) {
                return Ok(Placement { displaces: true, ..placement });
            }
            // Room that is kept for a pod to come looks free to everyone else, so name that pod.
            let is_kept = |hold: &Hold| hold.is_nominated() || hold.rival_gang(cycle).is_some();
            let kept = self.holds.iter().filter(|hold| blocks(hold) && is_kept(hold));
            let is_unnamed = matches!(refusal.reason, Reason::KeptForGang(_)).then_some(());
            let reason = without(&is_kept)
                .map(drop)
                .or(is_unnamed)
                .and(kept.max_by_key(|hold| (hold.priority, &hold.pod)))
                .map(|hold| match hold.rival_gang(cycle).or(hold.nominated_gang()) {
                    Some(gang) => Reason::KeptForGang(gang.clone()),
                    None => Reason::KeptForPod(hold.pod.to_string().into()),
                });
            Err(Refusal { reason: reason.unwrap_or(refusal.reason), ..refusal })
        })
    }

    /// Places the pod as if the holds that `go`, and the pods that are leaving, were gone.
    pub fn place_without(
        &self,
        uid: &str,
        cycle: &CycleState,
        goes: impl Fn(&Hold) -> bool,
    ) -> Result<Placement, Refusal> {
        self.place_beside(cycle, |hold| {
            hold.blocks(uid, cycle, Trials::Ignored) && !hold.is_leaving() && !goes(hold)
        })
    }

    pub(super) fn place_beside(
        &self,
        cycle: &CycleState,
        counts: impl Fn(&Hold) -> bool,
    ) -> Result<Placement, Refusal> {
        placement::place(NodeInfoRef { usage: &self.tally(counts), ..self.to_ref() }, cycle)
    }

    /// The usage without nominations, which alone may overlap other hard holds.
    pub fn promised(&self) -> Usage {
        match self.has_tentative_holds {
            true => self.tally(|hold| hold.is_hard() && !hold.is_nominated()),
            false => self.usage.clone(),
        }
    }

    /// What an operator should look at here: why the node is closed, if it is, and the details.
    pub fn trouble(&self) -> Option<(Option<ClosedReason>, String)> {
        let details = match self.closed {
            Some(ClosedReason::UnrecordedPod) => {
                self.unrecorded().map(|(hold, why)| format!("pod {}: {why}", hold.pod))
            }
            Some(ClosedReason::HandOverOverdue) => (self.holds.iter())
                .find(|hold| hold.hand_over_due().is_some())
                .map(|hold| match hold.report_wait() {
                    ReportWait::Strict => {
                        format!("the kubelet has not reported on pod {}", hold.pod)
                    }
                    _ => format!("pod {} has not been given its cards", hold.pod),
                }),
            Some(ClosedReason::AllocatableMismatch) => self.known_mismatch().map(|it| {
                format!(
                    "the kubelet offers {} of the {} registered slots, so a card may be dead",
                    it.offered, it.registered
                )
            }),
            Some(ClosedReason::PodsRejected) => self.rejection.clone(),
            Some(ClosedReason::OtherAllocator) if let Some((pod, _)) = &self.foreign_grant => {
                Some(format!("pod {pod} was just given cards here without toposched"))
            }
            Some(ClosedReason::StuckLock) => self.stuck_lock.clone(),
            _ => self.data_error.clone(),
        };
        Some((self.closed, details?))
    }

    /// The sum of the holds that count.
    pub fn tally(&self, counts: impl Fn(&Hold) -> bool) -> Usage {
        let holds = self.holds.iter().filter(|hold| counts(hold));
        let mut usage =
            Usage::tally(self.inventory(), holds.clone().map(|hold| (hold.host, &hold.grants[..])));
        usage.has_kept_room = holds
            .clone()
            .any(|hold| hold.is_nominated() || hold.stage == Stage::Planned { hard: true });
        if let Some(node) = &self.node {
            holds.for_each(|hold| usage.scalars.add(&hold.scalars, &node.scalars));
        }
        usage
    }

    pub(super) fn set_report(&mut self, source: &str, report: Option<FaultReport>) {
        self.faults.retain(|old| &*old.source != source);
        self.faults.extend(report);
        self.faults.sort_by(|a, b| a.source.cmp(&b.source));
    }

    pub(super) fn recount(&mut self, now: Time) {
        self.review_missing_cards();
        self.usage = self.tally(Hold::is_hard);
        self.usage.waste_summary = placement::waste::waste_summary(self.to_ref());
        let is_for_all =
            |hold: &Hold| hold.is_bound() && !matches!(hold.owner, Owner::Claim(_, Some(_)));
        self.has_tentative_holds = !self.holds.iter().all(is_for_all);
        self.review_mismatch(now);
        self.rejection = self.history.closing_rejection(now).map(Into::into);
        self.foreign_grant.take_if(|(_, until)| *until <= now);
        let overdue = self.hand_over == HandOver::Overdue;
        // Where we place nothing, it is not our business how other pods got their cards.
        let ours = self.inventory().is_some();
        self.closed = (self.node.as_ref().and_then(|node| node.closed))
            .or(self.unrecorded().is_some().then_some(ClosedReason::UnrecordedPod))
            .or(self.foreign_grant.as_ref().map(|_| ClosedReason::OtherAllocator))
            .or((ours && overdue).then_some(ClosedReason::HandOverOverdue))
            .or(self.stuck_lock.as_ref().map(|_| ClosedReason::StuckLock))
            .or(self.is_closed_by_mismatch(now).then_some(ClosedReason::AllocatableMismatch))
            .or((ours && self.rejection.is_some()).then_some(ClosedReason::PodsRejected));
    }

    /// Whether time alone can change it.
    pub(super) fn is_timed(&self, now: Time) -> bool {
        self.holds.iter().any(Hold::is_timed)
            || self.foreign_grant.is_some()
            || self.history.is_timed(now)
            || self.is_closed_by_mismatch(now)
    }

    /// Whether these are units of a pool, which the kubelet picks with no word from us.
    pub(super) fn kubelet_picks(&self, grants: &[Grant]) -> bool {
        self.inventory()
            .is_some_and(|cards| !(cards.granted(grants) - cards.of_pool(None)).is_empty())
    }

    pub(super) fn take(&mut self, owner: &Owner) -> Option<Hold> {
        let position = self.holds.iter().position(|hold| hold.owner == *owner)?;
        Some(self.holds.swap_remove(position))
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.node.is_none() && self.holds.is_empty() && self.faults.is_empty()
    }

    /// A pod on this vendor's cards that has no readable record under the node's plugin.
    fn unrecorded(&self) -> Option<(&Hold, &str)> {
        let plugin = &self.inventory()?.kind().plugin;
        self.holds.iter().find_map(|hold| {
            let Stage::Bound { records, .. } = &hold.stage else { return None };
            let why = match records.iter().find(|(whose, _)| whose == plugin) {
                Some((_, why)) => why.as_deref()?,
                None if records.iter().any(|(whose, _)| whose.vendor == plugin.vendor) => {
                    "it was placed before the node changed its mode"
                }
                None => return None,
            };
            Some((hold, why))
        })
    }
}
