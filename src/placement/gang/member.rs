//! A pod's place in its gang, and the hard limits that the gang puts on its node.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::model::{
    Address, Block, Domain, Gang, GangRank, Lifetime, MAX_SHAPES, NodeName, Reason, Refusal,
    Request, TorAffinity,
};
use crate::policy::Policy;

/// A smaller job of a large model stays under one switch, as it does under MindCluster.
const LEAST_PODS_ACROSS_TORS: usize = 4;

pub struct GangMember {
    pub gang: Arc<Gang>,
    pub id: GangRank,
    pub all_or_nothing: bool,
    pub required: Option<SmolStr>,
    pub preferred: Option<SmolStr>,
    pub runs: Vec<Run>,
    /// The pods of each block that stays in one super-pod, even if that is a single pod.
    pub super_pod_block: Option<Run>,
    pub idlest: bool,
}

/// Ranks `0..pods` stay in one group of the level, as do the next so many.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Run {
    pub pods: u32,
    /// `None` for the narrowest.
    pub level: Option<SmolStr>,
    pub soft: bool,
}

impl Run {
    fn of(block: &Block, cards_per_pod: u32) -> Self {
        Self {
            pods: (block.cards / cards_per_pod).max(1),
            level: block.level.clone(),
            soft: block.soft,
        }
    }
}

/// Members with the same key pose the same problem to the planner.
#[derive(PartialEq, Eq, Hash)]
pub struct PlanKey {
    gang: Arc<str>,
    shape: usize,
    required: Option<SmolStr>,
    runs: Vec<Run>,
    /// Above its minimum, a gang can grow by the pod's own run alone.
    own_run: Option<u32>,
}

impl GangMember {
    /// `None` if the pod is to be placed by itself.
    pub fn new(
        gang: Arc<Gang>,
        rank: u32,
        request: &Request,
        policy: &Policy,
        is_single_tor_layer: bool,
    ) -> Result<Option<Self>, Refusal> {
        let own = &request.membership.locality;
        let shared =
            gang.locality.as_ref().map_err(|why| Reason::invalid(why.clone()).unresolvable())?;
        let size = gang.declared.unwrap_or(gang.members.len());
        let (is_gang, tor) = (size > 1, own.tor.or(shared.tor).filter(|_| size > 1));
        let needs_one = |tor: &TorAffinity| {
            is_single_tor_layer
                || (*tor == TorAffinity::LargeModel && size < LEAST_PODS_ACROSS_TORS)
        };
        let level = |own: &Option<SmolStr>, shared: &Option<SmolStr>, tor: Option<TorAffinity>| {
            own.clone().or(shared.clone()).or(tor.map(|_| Domain::TOR.into()))
        };
        let required = level(&own.required, &shared.required, tor.filter(needs_one));
        let preferred = level(&own.preferred, &shared.preferred, tor);
        let all_or_nothing =
            (request.membership.all_or_nothing && !gang.is_leader_alone) || required.is_some();
        if all_or_nothing && gang.awaits_workload {
            return Err(Reason::GangSizeUnknown.unresolvable());
        }
        if request.membership.awaits_minimum
            && gang.ranks.len() < size
            && gang.members.iter().all(|it| it.request.is_some())
        {
            return Err(
                Reason::GangIncomplete { present: gang.ranks.len(), needed: size }.unresolvable()
            );
        }
        let blocks = if own.blocks.is_empty() { &shared.blocks } else { &own.blocks };
        let in_super_pod =
            blocks.iter().find(|it| it.cards > 0 && it.level.as_deref() == Some(Domain::SUPER_POD));
        let super_pod_block = in_super_pod.map(|block| Run::of(block, cards_per_pod(request)));
        let idlest = own.idlest || shared.idlest;
        let default_block = if is_gang { policy.atomic_gpu_group_size } else { 0 };
        let runs = runs(blocks, default_block, cards_per_pod(request))
            .map_err(|why| Reason::invalid(why).unresolvable())?;
        let has_constraints = required.is_some() || preferred.is_some() || !runs.is_empty();
        let wants_plan = all_or_nothing || policy.weights.fabric > 0 || super_pod_block.is_some();
        if !(has_constraints || idlest || is_gang && wants_plan) {
            return Ok(None);
        }
        if gang.shapes.len() > MAX_SHAPES {
            let why = format!("the gang's pods have more than {MAX_SHAPES} different requests");
            return if has_constraints || all_or_nothing {
                Err(Reason::invalid(why).unresolvable())
            } else {
                Ok(None)
            };
        }
        let id = GangRank { gang: gang.name.clone(), rank };
        Ok(Some(Self {
            gang,
            id,
            all_or_nothing,
            required,
            preferred,
            runs,
            super_pod_block,
            idlest,
        }))
    }

    /// The position of the pod's request in [`Gang::shapes`].
    pub fn shape(&self) -> usize {
        self.gang.member(self.id.rank).map_or(0, |member| member.shape)
    }

    pub fn plan_key(&self) -> PlanKey {
        let is_elastic = self.gang.declared.is_some_and(|least| least < self.gang.members.len());
        PlanKey {
            gang: self.gang.name.clone(),
            shape: self.shape(),
            required: self.required.clone(),
            runs: self.runs.clone(),
            own_run: (is_elastic && self.has_bounds_by_rank())
                .then(|| self.id.rank / self.longest_hard_run()),
        }
    }

    pub(super) fn longest_hard_run(&self) -> u32 {
        self.runs.iter().filter(|run| !run.soft).map(|run| run.pods).max().unwrap_or(1)
    }

    /// Whether every unbound member has the same bounds as this one.
    pub fn lacks_only_own_run(&self) -> bool {
        let run = self.runs.iter().find(|run| !run.soft).map_or(u32::MAX, |run| run.pods);
        let mut unbound = self.gang.members.iter().filter(|it| it.request.is_some());
        self.has_bounds_by_rank() && unbound.all(|it| it.rank / run == self.id.rank / run)
    }

    pub fn has_bounds(&self) -> bool {
        self.required.is_some() || self.has_bounds_by_rank()
    }

    pub fn has_bounds_by_rank(&self) -> bool {
        self.runs.iter().any(|run| !run.soft)
    }

    /// `anchor` finds a node that the gang has among the ranks that pass its test. Without `by_rank`,
    /// the bounds are the same for every member.
    pub fn bounds(
        &self,
        by_rank: bool,
        anchor: impl Fn(&dyn Fn(u32) -> bool) -> Option<Anchor>,
    ) -> Bounds {
        let whole = self.required.iter().map(|level| (Some(level.clone()), anchor(&|_| true)));
        let hard = self.runs.iter().filter(|run| !run.soft);
        let runs = hard.map(|run| {
            (
                run.level.clone(),
                anchor(&|rank| by_rank && rank / run.pods == self.id.rank / run.pods),
            )
        });
        Bounds(whole.chain(runs).collect())
    }
}

pub fn cards_per_pod(request: &Request) -> u32 {
    let containers =
        request.cards.first().into_iter().flat_map(|alternative| &alternative.containers);
    let lasting = containers.filter(|container| container.lifetime == Lifetime::Lasting);
    lasting.map(|container| container.count as u32).sum::<u32>().max(1)
}

fn runs(blocks: &[Block], default_cards: u32, per_pod: u32) -> Result<Vec<Run>, String> {
    if let Some(Block { cards, .. }) =
        blocks.iter().find(|block| block.cards > per_pod && block.cards % per_pod != 0)
    {
        return Err(format!("a block of {cards} cards cannot be made of pods of {per_pod}"));
    }
    let default = [Block { cards: default_cards, level: None, soft: false }];
    let blocks = if blocks.is_empty() { &default } else { blocks };
    let mut runs: Vec<Run> =
        blocks.iter().map(|block| Run::of(block, per_pod)).filter(|run| run.pods > 1).collect();
    runs.sort_by_key(|run| run.pods);
    match runs.windows(2).find(|pair| pair[1].pods % pair[0].pods != 0) {
        Some(pair) => Err(format!(
            "blocks of {} pods cannot be made of blocks of {}",
            pair[1].pods, pair[0].pods
        )),
        None => Ok(runs),
    }
}

/// Levels that the pod's node must have, each with a node whose group there it must share.
#[derive(Default)]
pub struct Bounds(Vec<(Option<SmolStr>, Option<Anchor>)>);

type Anchor = (NodeName, Address);

impl Bounds {
    pub fn admit(&self, node: &str, address: &[Domain]) -> Result<(), Refusal> {
        for (level, anchor) in &self.0 {
            let group = group_of(node, address, level.as_deref());
            let group = group.ok_or_else(|| {
                Reason::NoSuchLevel(level.clone().unwrap_or_default()).unresolvable()
            })?;
            let theirs = anchor
                .as_ref()
                .and_then(|(node, address)| group_of(node, address, level.as_deref()));
            if theirs.is_some_and(|theirs| theirs != group) {
                return Err(Reason::OutsideGroup(level.clone()).unresolvable());
            }
        }
        Ok(())
    }
}

/// The path to the node's group of this level, and the node's name if it is that group.
pub fn group_of<'a>(
    node: &'a str,
    address: &'a [Domain],
    level: Option<&str>,
) -> Option<(&'a [Domain], &'a str)> {
    let Some(level) = level else { return Some((address, "")) };
    match address.iter().position(|domain| domain.level == level) {
        Some(depth) => Some((&address[..=depth], "")),
        None => (level == Domain::NODE).then_some((address, node)),
    }
}
