//! Pods that work together, and how close they want to be.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use smol_str::SmolStr;

use super::{AffinityTerm, PodConstraints, Request, TermBits, Uid};

/// The most pods of one job that are planned together.
pub const MAX_GANG: u32 = 10_000;
/// The most different requests in one gang. Each multiplies the work of planning.
pub const MAX_SHAPES: usize = 16;

/// What a pod says of its place in a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Unique in the cluster.
    pub job: Option<Arc<str>>,
    pub size: Size,
    /// The kind and name of each [`Workload`] that it belongs to.
    pub workloads: Vec<(&'static str, Arc<str>)>,
    /// The pod says that its job has several, without saying how many.
    pub several: bool,
    /// In the whole job. It wins over the replica index.
    pub rank: Option<u32>,
    /// That rank counts only the pods with cards.
    pub ranks_skip_cardless: bool,
    pub super_pod_rank: Option<u32>,
    pub replica: ReplicaIndex,
    pub all_or_nothing: bool,
    /// No member is placed until the declared number of pods exists.
    pub awaits_minimum: bool,
    /// Its controller may create the last pods only once the first ones are ready.
    pub starts_in_order: bool,
    /// Its pods are placed together, but need not depend on one another.
    pub loose: bool,
    pub locality: Locality,
    pub constraints: PodConstraints,
    pub created: Timestamp,
    /// The UID of the object that would replace the pod.
    pub controller: Option<Uid>,
    /// That object is a ReplicaSet. A Job may back off first, and a StatefulSet wait for other pods.
    pub is_replaced_at_once: bool,
    /// It has agreed to be evicted and replaced elsewhere.
    pub is_movable: bool,
    /// Volcano schedules it.
    pub is_volcanos: bool,
}

impl Membership {
    /// The kind and name of every [`Workload`] that can change the pod's gang.
    pub fn dependencies(&self) -> impl Iterator<Item = (&'static str, Arc<str>)> {
        let sizing = match &self.size {
            Size::Of { kind, name, .. } | Size::OfRole { kind, name, .. } => {
                vec![(*kind, name.clone())]
            }
            Size::OfParts { whole, parts } => {
                parts.iter().map(|(_, part)| part).chain([whole]).cloned().collect()
            }
            _ => Vec::new(),
        };
        self.workloads.iter().cloned().chain(sizing)
    }
}

/// The kind and name of a [`Workload`].
pub type WorkloadKey = (&'static str, Arc<str>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Size {
    /// As many pods as exist.
    #[default]
    Counted,
    Declared(u32),
    /// So many pods, not counting those without cards.
    WithCards(u32),
    /// So many copies of the [`Workload`] of this kind and name.
    Of {
        kind: &'static str,
        name: Arc<str>,
        copies: u32,
    },
    /// One of the roles of that [`Workload`].
    OfRole {
        kind: &'static str,
        name: Arc<str>,
        role: SmolStr,
    },
    /// The size of the `whole`. Where we cannot see that, the sum of its parts, one for each role.
    OfParts {
        whole: WorkloadKey,
        parts: Vec<(SmolStr, WorkloadKey)>,
    },
}

/// The pod's number among those of its role, such as the workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaIndex {
    pub role: SmolStr,
    /// Which copy of the workload it is in.
    pub copy: u32,
    pub index: Option<u32>,
}

/// Level names are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub required: Option<SmolStr>,
    pub preferred: Option<SmolStr>,
    pub blocks: Vec<Block>,
    pub tor: Option<TorAffinity>,
    /// The gang takes the super-pod with the most room, and not the least.
    pub idlest: bool,
}

/// How much a job wants to stay under one top-of-rack switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TorAffinity {
    Normal,
    LargeModel,
}

/// Each run of consecutive ranks with this many cards stays in one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub cards: u32,
    /// `None` for the narrowest.
    pub level: Option<SmolStr>,
    /// It may be split if the gang would not fit otherwise.
    pub soft: bool,
}

/// An object beside the pods that says how many they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub size: u32,
    /// The number of pods of each role. A role that wants no cards has 0, and is not in the size.
    pub roles: BTreeMap<SmolStr, u32>,
    /// How many of that size it no longer needs, since they have succeeded.
    pub finished: u32,
    /// Its first pod says nothing of what the others will need.
    pub has_unlike_leader: bool,
    /// For pods that say nothing themselves; or why it cannot be read.
    pub locality: Result<Locality, String>,
}

impl Workload {
    pub fn of_roles(roles: BTreeMap<SmolStr, u32>) -> Self {
        let size = roles.values().fold(0, |sum: u32, &count| sum.saturating_add(count));
        Self {
            size,
            roles,
            finished: 0,
            has_unlike_leader: false,
            locality: Ok(Locality::default()),
        }
    }
}

/// The pods of one job that want cards, including those that do not exist yet.
#[derive(Debug)]
pub struct Gang {
    pub name: Arc<str>,
    /// By rank.
    pub members: Vec<Member>,
    pub ranks: HashMap<Uid, u32>,
    /// The size that the job declares, if it does.
    pub declared: Option<usize>,
    /// Its kind of workload exists in the cluster, but its own does not yet.
    pub awaits_workload: bool,
    /// Only its leader exists, and the workers will need something else.
    pub is_leader_alone: bool,
    /// The different requests of its unbound pods, commonest first.
    pub shapes: Vec<Arc<Request>>,
    /// The affinity terms that one of its members has and that select one.
    pub terms: Vec<AffinityTerm>,
    pub locality: Result<Locality, String>,
}

#[derive(Debug)]
pub struct Member {
    pub rank: u32,
    pub pod: Option<Uid>,
    /// Its place in [`Gang::shapes`]. A pod that does not exist yet is taken to be like most.
    pub shape: usize,
    /// `None` once it is bound.
    pub request: Option<Arc<Request>>,
    pub terms: TermBits,
    /// What it was given, if it is bound.
    pub super_pod_rank: Option<u32>,
}

impl Member {
    /// See [`PodConstraints::signature`].
    pub fn signature(&self) -> Option<u64> {
        Some(self.request.as_ref()?.membership.constraints.signature)
    }
}

/// A place in a gang, whether or not a pod exists for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GangRank {
    pub gang: Arc<str>,
    pub rank: u32,
}

impl Gang {
    pub fn member(&self, rank: u32) -> Option<&Member> {
        self.members.get(self.members.binary_search_by_key(&rank, |it| it.rank).ok()?)
    }

    pub fn namespace(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }
}
