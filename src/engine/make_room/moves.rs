//! Finds a new place for each pod that a plan moves, and keeps it for the pod's replacement.

use std::cmp::Reverse;
use std::time::Duration;

use super::nominate::NOMINATION_TTL;
use super::{Job, RoomPlan};
use crate::engine::{ClusterState, Statement};
use crate::ledger::{Choice, Hold, NodeInfo, Nomination, Purpose, Trials};
use crate::model::{NodeName, Packing, PodRef, Request, Uid};
use crate::placement::gang::{DraftNode, cards_per_pod};
use crate::placement::{self, CycleState, NodeInfoRef, Placement, Terms};

/// Within one class of link, the `links` term differs by less than this.
const SAME_LINKS: f32 = 0.006;

/// While pods keep ending, a pod that finds no free cards soon will, and that is worth waiting for.
/// Once none has ended for this long, a plan that moves more cards is better than none.
pub const CALM_AFTER: Duration = Duration::from_secs(3600);

impl RoomPlan {
    /// In thousandths.
    pub(super) fn cards_moved(&self, before: &ClusterState) -> usize {
        let holds = self.victims.iter().filter_map(|it| before.ledger.hold_of_pod(&it.pod.uid));
        holds.filter_map(|(node, hold)| Some(before.ledger.node(node)?.size_of(hold))).sum()
    }

    /// Whether this victim has no new place only for lack of free cards, on a cluster where pods end.
    pub(super) fn may_soon_place(&self, before: &ClusterState, uid: &Uid) -> bool {
        let is_busy =
            before.ledger.last_end().is_some_and(|at| before.ledger.now() < at + CALM_AFTER);
        let cycle = before.pods.movable(uid).and_then(|it| before.cycle_alone(uid, it).ok());
        let fits =
            |cycle: &CycleState, info| place_beside_all(info, cycle, cycle.request).is_some();
        is_busy
            && cycle.is_some_and(|it| !self.statement.ledger.nodes().any(|info| fits(&it, info)))
    }

    /// `before` has the victims where they run. The error is one that has no new place.
    pub(super) fn place_replacements(&mut self, before: &ClusterState) -> Result<(), Uid> {
        let size = |uid: &Uid| before.pods.movable(uid).map(|request| cards_per_pod(request));
        self.victims.sort_by_key(|victim| Reverse(size(&victim.pod.uid)));
        for victim in &mut self.victims {
            let (node, hold) = replacement(before, &self.statement, &victim.pod)
                .ok_or_else(|| victim.pod.uid.clone())?;
            victim.replacement = Some((node.clone(), hold.owner.clone()));
            self.statement.place(&node, hold);
            if !leaves_room_for_job(&self.statement, &node) {
                return Err(victim.pod.uid.clone());
            }
        }
        Ok(())
    }

    /// Its moves with those under way, if they are more than the job's policy allows at once.
    pub(super) fn excess_of_moves(&self, before: &ClusterState, job: &Job) -> Option<usize> {
        let holds = before.ledger.all_nominations();
        let under_way = holds.filter(|it| it.1.purpose() == Some(Purpose::Replacement)).count();
        let policy = before.policies.get(job.request().policy.as_deref()).ok()?;
        let moves = under_way + self.victims.len();
        (!self.victims.is_empty() && moves > policy.make_room.max_moves as usize).then_some(moves)
    }
}

/// The replacement may be bound first. If it then takes a card's last cores, a pod that names no
/// cores no longer fits there, although the sums do.
fn leaves_room_for_job(cluster: &ClusterState, node: &str) -> bool {
    let Some(info) = cluster.ledger.node(node) else { return false };
    let is_for_job = |hold: &Hold| hold.purpose() == Some(Purpose::Eviction);
    let usage =
        info.tally(|hold| hold.is_hard() && !hold.is_for_starving_job() && !is_for_job(hold));
    let mut draft = DraftNode::beside(usage);
    let choices =
        info.holds.iter().filter(|hold| is_for_job(hold)).filter_map(|it| it.choice.as_ref());
    let mut choices: Vec<_> = choices.collect();
    choices.sort_by_key(|choice| Reverse(cards_per_pod(&choice.request)));
    choices.into_iter().all(|choice| {
        let cycle = CycleState::new(&choice.request, &cluster.policies, choice.multi_pod);
        cycle.is_ok_and(|cycle| draft.add(info.to_ref(), &cycle, true).is_some())
    })
}

/// The best place that is no worse on links and health than the one that the pod has.
fn replacement(before: &ClusterState, after: &Statement, pod: &PodRef) -> Option<(NodeName, Hold)> {
    let request = before.pods.movable(&pod.uid)?;
    // A fuller node is less likely to be the next that has to be emptied.
    let cycle = before.cycle_alone(&pod.uid, request).ok()?;
    let cycle = CycleState {
        weights: placement::weights_for(cycle.policy.weights, Some(Packing::Binpack)),
        ..cycle
    };
    let (now, suits) = (present_terms(before, &pod.uid, &cycle), before.likely_nodes(request));
    let is_as_good = |new: &Terms| {
        now.is_none_or(|now| new.links > now.links - SAME_LINKS && new.health >= now.health)
    };
    let (mut move_history, (own_node, _)) =
        (before.ledger.move_history(&pod.uid), before.ledger.hold_of_pod(&pod.uid)?);
    let is_new = |info: &NodeInfo| move_history.iter().all(|(left, _)| *left != info.name);
    let places =
        after.ledger.nodes().filter(|info| suits(info) && is_new(info)).filter_map(|info| {
            Some((
                info,
                place_beside_all(info, &cycle, request).filter(|it| is_as_good(&it.terms))?,
            ))
        });
    let (info, placement) = places.min_by(|a, b| b.1.score.total_cmp(&a.1.score))?;
    move_history.push((own_node.clone(), before.ledger.now()));

    let nominee = request.membership.controller.clone()?;
    let (number, until) =
        (after.ledger.next_nomination(&nominee), after.ledger.now() + NOMINATION_TTL);
    let name = format!("{}#replacement", pod.name).into();
    let pod = PodRef { name, uid: nominee.clone(), ..pod.clone() };
    let nomination = Nomination { nominee, purpose: Purpose::Replacement, until, move_history };
    let choice = Choice::new(&placement, info.to_ref(), &cycle);
    Some((info.name.clone(), Hold::nominated(pod, nomination, number, choice)))
}

/// Also beside the places of its siblings' replacements, which the pod itself could take.
fn place_beside_all(info: &NodeInfo, cycle: &CycleState, request: &Request) -> Option<Placement> {
    let counts = |hold: &Hold| match hold.is_for_starving_job() {
        true => hold.blocks("", cycle, Trials::Ignored),
        false => hold.is_hard(),
    };
    let recounted = info.has_tentative_holds.then(|| info.tally(counts));
    let node = NodeInfoRef { usage: recounted.as_ref().unwrap_or(&info.usage), ..info.to_ref() };
    (placement::host_room(node, request) > 0).then(|| placement::place(node, cycle).ok())?
}

/// `None` if the pod would not be given its own cards now, so that any place is better.
fn present_terms(cluster: &ClusterState, uid: &Uid, cycle: &CycleState) -> Option<Terms> {
    let (node, hold) = cluster.ledger.hold_of_pod(uid)?;
    let info = cluster.ledger.node(node)?;
    let usage = info.tally(|other| other.is_bound() && other.owner != hold.owner);
    let node = NodeInfoRef { usage: &usage, closed: None, ..info.to_ref() };
    placement::terms_on(node, cycle, info.inventory()?.granted(&hold.grants))
}
