//! The resources of a node that are neither CPU, memory nor cards. As in kube-scheduler, they are
//! called scalar: pods, storage, huge pages and extended resources. Host ports count among them.

use smallvec::SmallVec;

use super::node::digest;

/// Nearly every node's usage has only its number of pods, which is stored in place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scalars(SmallVec<[Scalar; 1]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    /// A digest of its name.
    name: u32,
    /// Every node has each port once, without listing it.
    is_port: bool,
    amount: u64,
}

impl Scalar {
    pub fn new(name: &str, amount: u64) -> Self {
        Self { name: digest(name), is_port: false, amount }
    }

    pub fn host_port(name: &str) -> Self {
        Self { is_port: true, ..Self::new(name, 1) }
    }
}

impl FromIterator<Scalar> for Scalars {
    fn from_iter<I: IntoIterator<Item = Scalar>>(scalars: I) -> Self {
        Self(scalars.into_iter().collect())
    }
}

impl Scalars {
    /// Adds those resources of a `request` that the node lists.
    pub fn add(&mut self, request: &Self, allocatable: &Self) {
        for wanted in request.0.iter().filter(|it| allocatable.limit(it).is_some()) {
            match self.0.iter_mut().find(|used| used.name == wanted.name) {
                Some(used) => used.amount = used.amount.saturating_add(wanted.amount),
                None => self.0.push(*wanted),
            }
        }
    }

    /// How many times this request fits beside what is `used`. Whether a node needs a resource
    /// that it does not list is for the scheduler to say, since it may be set to ignore it.
    pub fn copies(&self, used: &Self, allocatable: &Self) -> u64 {
        let copies = |wanted: &Scalar| {
            let left = allocatable.limit(wanted)?.saturating_sub(used.get(wanted).unwrap_or(0));
            left.checked_div(wanted.amount)
        };
        self.0.iter().filter_map(copies).min().unwrap_or(u64::MAX)
    }

    /// How many of these resources the node does not list.
    pub fn unlisted(&self, allocatable: &Self) -> usize {
        self.0.iter().filter(|wanted| allocatable.limit(wanted).is_none()).count()
    }

    pub fn within(&self, other: &Self) -> bool {
        self.0.iter().all(|own| own.amount <= other.get(own).unwrap_or(0))
    }

    fn limit(&self, wanted: &Scalar) -> Option<u64> {
        if wanted.is_port { Some(1) } else { self.get(wanted) }
    }

    fn get(&self, wanted: &Scalar) -> Option<u64> {
        self.0.iter().find(|own| own.name == wanted.name).map(|own| own.amount)
    }
}
