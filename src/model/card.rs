use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Device, Grant};
use crate::text::counted;

pub type CardId = Arc<str>;

/// An amount of one card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Eq, Serialize)]
pub struct Share {
    #[serde(rename = "memoryMiB")]
    pub memory: u32,
    pub cores: u32,
    pub slots: u32,
}

impl Share {
    /// A container that asks for this many cores gets a card to itself, however many cores the
    /// plugin has scaled the card to.
    pub const ALL_CORES: u32 = 100;

    /// Saturates, because records are text that anyone may have written.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u32::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.zip(other, u32::saturating_sub)
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u32::max)
    }

    pub fn min(self, other: Self) -> Self {
        self.zip(other, u32::min)
    }

    pub fn within(self, limit: Self) -> bool {
        self.max(limit) == limit
    }

    /// Such as `8000 MiB and 25 cores`. `None` for a card whose memory is not counted.
    pub fn describe(self) -> Option<String> {
        let cores = match self.cores {
            0 => "no limit on cores".into(),
            cores => counted(cores as usize, "core"),
        };
        (self.memory > 0).then(|| format!("{} MiB and {cores}", self.memory))
    }

    fn zip(self, other: Self, combine: fn(u32, u32) -> u32) -> Self {
        Self {
            memory: combine(self.memory, other.memory),
            cores: combine(self.cores, other.cores),
            slots: combine(self.slots, other.slots),
        }
    }
}

/// Why a registered card takes no new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// The card runs in the named mode, which we cannot allocate.
    UnsupportedMode(&'static str),
    Unhealthy,
    Cordoned,
    /// The operator's topology says so.
    MarkedDown,
    /// Only a claim that tolerates its taints may have it.
    Tainted,
}

/// Who may share a card with whom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    /// All pods on a card are of one class. 0 mixes with any class but [`Self::ALONE`].
    pub class: u8,
    /// One bit for each hardware partition of the card that is known to be in use.
    pub partitions: u8,
}

impl Sharing {
    /// The class that admits no newcomer.
    pub const ALONE: u8 = u8::MAX;
    /// The class of instances, each of which has its partitions to itself.
    pub const INSTANCES: u8 = 0xfe;
    /// The class of pods that take no cores. They may join offline pods, and then keep further ones off.
    pub const ONLINE: u8 = 0xfd;
    /// Added to a class below 64, it makes that one of offline pods.
    pub const OFFLINE: u8 = 0x40;

    pub fn is_offline(class: u8) -> bool {
        class & 0xc0 == Self::OFFLINE
    }

    pub fn class(class: u8) -> Self {
        Self { class, partitions: 0 }
    }

    pub fn join(self, other: Self) -> Self {
        let class = match (self.class, other.class) {
            (0, class) | (class, 0) => class,
            (ours, theirs) if ours == theirs => ours,
            (Self::ONLINE, other) | (other, Self::ONLINE) if Self::is_offline(other) => {
                Self::ONLINE
            }
            _ => Self::ALONE,
        };
        Self { class, partitions: self.partitions | other.partitions }
    }
}

/// One size of instance that can be cut from a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceProfile {
    pub name: SmolStr,
    pub share: Share,
    /// Where it may lie, each as its [`Sharing::partitions`].
    pub placements: Vec<u8>,
}

impl InstanceProfile {
    pub const MAX_PARTITIONS: u64 = u8::BITS as u64;

    pub fn free_placements(&self, taken: u8) -> impl Iterator<Item = u8> {
        self.placements.iter().copied().filter(move |placement| placement & taken == 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    pub id: CardId,
    /// Another id by which records may name the card.
    pub alias: Option<CardId>,
    /// The number that the vendor's tools and fault reports use.
    pub index: u32,
    pub model: Arc<str>,
    pub mode: Arc<str>,
    pub numa: i32,
    pub capacity: Share,
    pub outage: Option<Outage>,
    /// The resource of which this is one unit, if the plugin picks the card and we only count.
    pub pool: Option<Arc<str>>,
    /// The card's primary NIC and then its backups, if the operator has named them.
    pub nics: Vec<Arc<str>>,
    /// What the codec needs again at hand-over.
    pub details: Option<Arc<str>>,
    /// Set if a DRA driver offers the card.
    pub device: Option<Arc<Device>>,
    /// Smallest first. A card that has any is given out as instances, and never sliced.
    pub profiles: Arc<[InstanceProfile]>,
}

impl Card {
    /// The capacity of a card that is never shared, and what a container takes of it.
    pub const WHOLE: Share = Share { memory: 0, cores: 0, slots: 1 };

    /// Past any index that a vendor's fault report could mean.
    pub const FIRST_POOLED_INDEX: u32 = 1000;

    /// One unit of a pool.
    pub fn pooled(pool: &Arc<str>, number: usize, model: &Arc<str>) -> Self {
        Self {
            id: Self::pooled_id(pool, number),
            index: Self::FIRST_POOLED_INDEX + number as u32,
            model: model.clone(),
            capacity: Self::WHOLE,
            pool: Some(pool.clone()),
            ..Self::default()
        }
    }

    /// That of an instance on this card.
    pub fn profile_of(&self, grant: &Grant) -> Option<&InstanceProfile> {
        let mut alike = self.profiles.iter().filter(|it| it.share == grant.share);
        alike.find(|it| it.placements.contains(&grant.sharing.partitions))
    }

    pub fn pooled_id(pool: &str, number: usize) -> CardId {
        format!("{pool}#{number}").into()
    }

    /// Whether an operator who writes this id or index means the card.
    pub fn is_called(&self, name: &str) -> bool {
        let uuid = self.device.as_ref().and(self.alias.as_ref());
        let is_id = uuid.into_iter().chain([&self.id]).any(|id| id.eq_ignore_ascii_case(name));
        self.pool.is_none() && (is_id || name.parse() == Ok(self.index))
    }

    /// Any unit of a pool answers to the id of any other.
    pub fn answers_to(&self, id: &str) -> bool {
        match &self.pool {
            Some(pool) => id.strip_prefix(&**pool).is_some_and(|rest| rest.starts_with('#')),
            None => *self.id == *id || self.alias.as_deref() == Some(id),
        }
    }
}
