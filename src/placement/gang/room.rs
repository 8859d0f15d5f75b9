//! How many members one node could take, found by placing them one after another.

use smallvec::{SmallVec, smallvec};

use super::Candidate;
use crate::model::{CardSet, ContainerRequest, HostShare, Queue, Sharing, Usage};
use crate::placement::{
    CycleState, EligibleCards, NodeInfoRef, Placement, QUEUE_WEIGHT, allocatable, cards_of, fit,
    grants_of, host_room, place_among,
};

/// More than the kubelet runs by default.
const MAX_MEMBERS: usize = 128;
/// Below this many classes of node, the rest count as one.
const MAX_FLOORS: usize = 6;

#[derive(Default)]
pub struct Room {
    /// The points for links, health and the queue of each member that the node could add.
    qualities: SmallVec<[f32; 8]>,
    /// The score of the first.
    pub score: f32,
}

impl Room {
    pub fn at_least(&self, floor: f32) -> usize {
        self.qualities.iter().take_while(|&&quality| quality >= floor).count()
    }
}

/// How many such pods the node could take.
pub fn room_alone(node: NodeInfoRef, cycle: &CycleState) -> usize {
    let mut draft_node = DraftNode::beside(node.usage.clone());
    std::iter::from_fn(|| draft_node.place(node, cycle, false, true)).take(MAX_MEMBERS).count()
}

/// Falling bounds on quality. Places within `slack` points of each other count as equally good.
pub fn floors(rooms: &[Room], slack: f32) -> Vec<f32> {
    let best_below = |limit: f32| {
        rooms
            .iter()
            .flat_map(|room| &room.qualities)
            .copied()
            .filter(|&quality| quality < limit)
            .reduce(f32::max)
    };
    let next = |floor: &f32| Some(best_below(*floor)? - slack);
    let mut floors: Vec<f32> =
        std::iter::successors(next(&f32::MAX), next).take(MAX_FLOORS).collect();
    if let Some(last) = floors.last_mut() {
        *last = f32::MIN;
    }
    floors
}

/// A node as it would be with the members so far.
#[derive(Clone)]
pub struct DraftNode {
    usage: Usage,
    /// The cards that the gang has here.
    taken: CardSet,
    occupied: bool,
}

impl DraftNode {
    pub fn new(candidate: &Candidate) -> Self {
        Self {
            usage: candidate.node.usage.clone(),
            taken: candidate.taken,
            occupied: !candidate.placed.is_empty(),
        }
    }

    /// With no member on it yet.
    pub fn beside(usage: Usage) -> Self {
        Self { usage, taken: CardSet::EMPTY, occupied: false }
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// How many more members the node could take, up to `most`.
    pub fn count(mut self, node: NodeInfoRef, cycle: &CycleState, most: usize) -> usize {
        std::iter::from_fn(|| self.place(node, cycle, true, true)).take(most).count()
    }

    pub fn room(mut self, node: NodeInfoRef, cycle: &CycleState, share_cards: bool) -> Room {
        let quality = |earlier: usize, Placement { alternative, terms, .. }: &Placement| {
            // Slices could all go to one node, where their binds would time out. Pods with cards
            // of their own are few, and being close is worth their wait.
            let earlier = if share_cards { earlier } else { 0 };
            let is_late = node.queue.with(earlier, &cycle.request.cards[*alternative]).is_long();
            let queue = terms.queue.min(if is_late { -Queue::LONGEST_WAIT } else { 0.0 });
            f32::from(cycle.weights.links) * terms.links
                + f32::from(cycle.weights.health) * terms.health
                + f32::from(QUEUE_WEIGHT) * queue
        };
        let is_barred = cycle.request.one_per_node && self.occupied;
        let Some(first) = self.add(node, cycle, share_cards).filter(|_| !is_barred) else {
            return Room::default();
        };
        let mut room = Room { qualities: smallvec![quality(0, &first)], score: first.score };
        if cycle.request.one_per_node {
            return room;
        }
        if let Some(more) =
            self.single_cards_left(node, cycle, first.alternative).filter(|_| !share_cards)
        {
            room.qualities.resize(1 + more, quality(0, &first));
            return room;
        }
        let rest = std::iter::from_fn(|| self.place(node, cycle, share_cards, true));
        let rest = (1..MAX_MEMBERS).zip(rest);
        room.qualities.extend(rest.map(|(earlier, placement)| quality(earlier, &placement)));
        room
    }

    /// For pods of one card on a healthy node, counting does as well as placing.
    fn single_cards_left(
        &self,
        node: NodeInfoRef,
        cycle: &CycleState,
        alternative: usize,
    ) -> Option<usize> {
        let request = cycle.request;
        let [only @ ContainerRequest { count: 1, .. }] = request.cards[alternative].containers[..]
        else {
            return None;
        };
        let eligible =
            EligibleCards::survey(NodeInfoRef { usage: &self.usage, ..node }, cycle, alternative)?
                .ok()
                .filter(|eligible| {
                    node.faults.is_empty()
                        && eligible.request.pool.is_none()
                        && !eligible.is_divided
                        && !allocatable::is_limited(eligible)
                })?;
        let cards = (eligible.allowed - self.taken)
            & fit::with_room(&self.usage.cards, eligible.request, &only);
        Some(host_room(eligible.node, request).min(cards.len() as u64) as usize)
    }

    /// Places one more member: on cards that the gang does not have yet, if there are any.
    pub fn add(
        &mut self,
        node: NodeInfoRef,
        cycle: &CycleState,
        share_cards: bool,
    ) -> Option<Placement> {
        self.place(node, cycle, share_cards, false)
    }

    fn place(
        &mut self,
        node: NodeInfoRef,
        cycle: &CycleState,
        share_cards: bool,
        rough: bool,
    ) -> Option<Placement> {
        let (request, now) = (cycle.request, NodeInfoRef { usage: &self.usage, ..node });
        if host_room(now, request) == 0 {
            return None;
        }
        let placement = (0..request.cards.len()).find_map(|alternative| {
            let eligible =
                EligibleCards { rough, ..EligibleCards::survey(now, cycle, alternative)?.ok()? };
            let sharing = || place_among(&eligible, eligible.allowed);
            // Instances on one card share nothing.
            let taken = if eligible.is_divided { CardSet::EMPTY } else { self.taken };
            place_among(&eligible, eligible.allowed - taken)
                .or_else(|| share_cards.then(sharing)?)
        })?;
        let (cards, alternative) =
            (cards_of(&placement.choices), &request.cards[placement.alternative]);
        let is_sliced = node.inventory.is_some_and(|it| !cards.meets(it.divided()));
        if let ([only], true) = (alternative.containers.as_slice(), is_sliced) {
            for card in cards.iter() {
                self.usage.take(
                    card,
                    only.share_of(self.usage.cards[card].capacity),
                    Sharing::class(alternative.class),
                );
            }
        } else {
            let grants =
                grants_of(request, placement.alternative, &placement.assignment(node, cycle));
            self.usage.add(node.inventory, [(HostShare::default(), &grants[..])]);
        }
        self.usage.host = self.usage.host.plus(request.host);
        self.usage.scalars.add(&request.scalars, node.scalars);
        (self.taken, self.occupied) = (self.taken | cards, true);
        Some(placement)
    }
}
