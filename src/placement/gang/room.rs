//! How many members one node could take, found by placing them one after another.

use smallvec::{SmallVec, smallvec};

use super::Candidate;
use crate::model::{CardSet, ContainerRequest, HostShare, Queue, Sharing, Usage};
use crate::placement::{
    Goal, Host, Placement, QUEUE_WEIGHT, Site, allocatable, cards_of, fit, grants_of,
    has_host_room, place_among,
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
    pub merit: f32,
}

impl Room {
    pub fn at_least(&self, floor: f32) -> usize {
        self.qualities.iter().take_while(|&&quality| quality >= floor).count()
    }
}

/// How many such pods the node could take.
pub fn room_alone(host: Host, goal: &Goal) -> usize {
    let mut bench = Bench { usage: host.usage.clone(), taken: CardSet::EMPTY, occupied: false };
    std::iter::from_fn(|| bench.place(host, goal, false, true)).take(MAX_MEMBERS).count()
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
pub struct Bench {
    usage: Usage,
    /// The cards that the gang has here.
    taken: CardSet,
    occupied: bool,
}

impl Bench {
    pub fn new(candidate: &Candidate) -> Self {
        Self {
            usage: candidate.host.usage.clone(),
            taken: candidate.taken,
            occupied: !candidate.placed.is_empty(),
        }
    }

    pub fn room(mut self, host: Host, goal: &Goal, share_cards: bool) -> Room {
        let quality = |earlier: usize, Placement { way, terms, .. }: &Placement| {
            // Slices could all go to one node, where their binds would time out. Pods with cards
            // of their own are few, and being close is worth their wait.
            let earlier = if share_cards { earlier } else { 0 };
            let is_late = host.queue.with(earlier, &goal.request.cards[*way]).is_long();
            let queue = terms.queue.min(if is_late { -Queue::LONGEST_WAIT } else { 0.0 });
            f32::from(goal.weights.links) * terms.links
                + f32::from(goal.weights.health) * terms.health
                + f32::from(QUEUE_WEIGHT) * queue
        };
        let Some(first) = self.add(host, goal, share_cards) else { return Room::default() };
        let mut room = Room { qualities: smallvec![quality(0, &first)], merit: first.score };
        if let Some(more) = self.single_cards_left(host, goal, first.way).filter(|_| !share_cards) {
            room.qualities.resize(1 + more, quality(0, &first));
            return room;
        }
        let rest = std::iter::from_fn(|| self.place(host, goal, share_cards, true));
        let rest = (1..MAX_MEMBERS).zip(rest);
        room.qualities.extend(rest.map(|(earlier, placement)| quality(earlier, &placement)));
        room
    }

    /// For pods of one card on a healthy node, counting does as well as placing.
    fn single_cards_left(&self, host: Host, goal: &Goal, way: usize) -> Option<usize> {
        let (request, is_plain) = (goal.request, host.faults.is_empty() && !goal.request.solitary);
        let [only @ ContainerRequest { count: 1, .. }] = request.cards[way].containers[..] else {
            return None;
        };
        let site =
            Site::survey(Host { usage: &self.usage, ..host }, goal, way)?.ok().filter(|site| {
                is_plain && site.request.pool.is_none() && !allocatable::is_limited(site)
            })?;
        let cards =
            (site.allowed - self.taken) & fit::with_room(&self.usage.cards, site.request, &only);
        let totals = std::iter::successors(Some(self.usage.host.plus(request.host)), |used| {
            Some(used.plus(request.host))
        });
        Some(totals.take(cards.len()).take_while(|used| used.within(host.allocatable)).count())
    }

    /// Places one more member: on cards that the gang does not have yet, if there are any.
    pub fn add(&mut self, host: Host, goal: &Goal, share_cards: bool) -> Option<Placement> {
        self.place(host, goal, share_cards, false)
    }

    fn place(
        &mut self,
        host: Host,
        goal: &Goal,
        share_cards: bool,
        rough: bool,
    ) -> Option<Placement> {
        let (request, now) = (goal.request, Host { usage: &self.usage, ..host });
        if !has_host_room(now, goal) || (request.solitary && self.occupied) {
            return None;
        }
        let placement = (0..request.cards.len()).find_map(|way| {
            let site = Site { rough, ..Site::survey(now, goal, way)?.ok()? };
            let sharing = || place_among(&site, site.allowed);
            place_among(&site, site.allowed - self.taken).or_else(|| share_cards.then(sharing)?)
        })?;
        let (cards, way) = (cards_of(&placement.choices), &request.cards[placement.way]);
        if let [only] = way.containers.as_slice() {
            for card in cards.iter() {
                self.usage.take(
                    card,
                    only.share_of(self.usage.cards[card].capacity),
                    Sharing::class(way.class),
                );
            }
        } else {
            let grants = grants_of(request, placement.way, &placement.assignment(host, goal));
            self.usage.add(host.inventory, [(HostShare::default(), &grants[..])]);
        }
        self.usage.host = self.usage.host.plus(request.host);
        (self.taken, self.occupied) = (self.taken | cards, true);
        Some(placement)
    }
}
