mod faults;
mod instances;
mod links;
mod machines;
mod slices;
mod waste;

use std::sync::{Arc, LazyLock};

use super::*;
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, HostShare, Lifetime, Link, LinkMatrix,
    Memory, Packing, Share,
};

static TEST: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::hami("test", "Ascend", "cards"));

/// A node to place on, built without any vendor's help.
struct Rig {
    inventory: Inventory,
    links: Links,
    faults: Vec<FaultReport>,
    grants: Vec<Grant>,
    policies: Policies,
    multi_pod: bool,
    mix: Mix,
    allocatable: HostShare,
}

impl Rig {
    /// Cards of 1000 MiB, 100 cores and 4 slots, the first half on NUMA node 0.
    fn linked(cards: usize, link: impl FnMut(usize, usize) -> Link) -> Self {
        let card = |index: usize| Card {
            id: index.to_string().into(),
            index: index as u32,
            model: "Model X".into(),
            mode: "plain".into(),
            numa: (index * 2 / cards) as i32,
            capacity: Share { memory: 1000, cores: 100, slots: 4 },
            ..Card::default()
        };
        Self {
            inventory: Inventory::new(TEST.kind(""), (0..cards).map(card).collect()).unwrap(),
            links: Links::new(LinkMatrix::from_fn(cards, link)),
            faults: Vec::new(),
            grants: Vec::new(),
            policies: Policies::default(),
            multi_pod: false,
            mix: Mix::default(),
            allocatable: HostShare { cpu_milli: 64_000, memory_bytes: 1 << 40 },
        }
    }

    fn new(cards: usize) -> Self {
        Self::linked(cards, |_, _| Link::SAME_NUMA)
    }

    fn edit(mut self, edit: impl FnOnce(&mut [Card])) -> Self {
        let mut cards = self.inventory.cards().to_vec();
        edit(&mut cards);
        self.inventory = Inventory::new(TEST.kind(""), cards).unwrap();
        self
    }

    fn using(mut self, cards: impl IntoIterator<Item = usize>, memory: u32, cores: u32) -> Self {
        let share = Share { memory, cores, slots: 1 };
        self.grants.extend(cards.into_iter().map(|card| Grant::new(card.to_string(), share)));
        self
    }

    fn policy(self, text: &str) -> Self {
        Self { policies: Policies::parse(text).unwrap(), ..self }
    }

    fn waste_model(&self) -> WasteModel {
        self.mix.first_waste_model(&Class::of(&self.inventory).unwrap())
    }

    fn place(&self, request: &Request) -> Result<Placement, Refusal> {
        let inventory = Some(&self.inventory);
        let usage = Usage::tally(inventory, [(HostShare::default(), &self.grants[..])]);
        let waste_model = self.waste_model();
        let host = NodeInfoRef {
            inventory,
            closed: None,
            faults: &self.faults,
            links: &self.links,
            usage: &usage,
            waste_model: &waste_model,
            allocatable: self.allocatable,
            scalars: &Default::default(),
            address: &[],
            queue: Default::default(),
        };
        place(host, &CycleState::new(request, &self.policies, self.multi_pod)?)
    }

    /// Each container's cards.
    fn cards(&self, request: &Request) -> Vec<Vec<usize>> {
        self.place(request)
            .unwrap()
            .choices
            .iter()
            .map(|choice| choice.cards.iter().collect())
            .collect()
    }

    fn score(&self, request: &Request) -> f32 {
        self.place(request).unwrap().score
    }

    /// The reason, and whether eviction could help.
    fn refusal(&self, request: &Request) -> (Reason, bool) {
        let refusal = self.place(request).unwrap_err();
        (refusal.reason, refusal.eviction_could_help)
    }
}

/// A pod whose containers each want (cards, MiB, cores).
fn wants(containers: &[(usize, u32, u32)]) -> Request {
    let container = |(position, &(count, mib, cores))| ContainerRequest {
        position,
        lifetime: Lifetime::Lasting,
        count,
        memory: Memory::MiB(mib),
        cores,
        slots: 1,
    };
    let containers: Vec<_> = containers.iter().enumerate().map(container).collect();
    let positions = containers.len();
    Request {
        cards: vec![CardRequest::new(TEST.kind(""), containers, positions)],
        ..Request::default()
    }
}

fn whole(count: usize) -> Request {
    wants(&[(count, 1000, 100)])
}

fn with(mut request: Request, edit: impl FnOnce(&mut CardRequest)) -> Request {
    edit(&mut request.cards[0]);
    request
}

fn under(policy: &str, request: Request) -> Request {
    Request { policy: Some(policy.into()), ..request }
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
