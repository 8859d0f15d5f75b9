//! A plugin that speaks HAMi's protocol under its own names and units.

use std::sync::Arc;

use super::file::{Cores, Declaration};
use crate::device::Amendment;
use crate::device::amounts::{self, amount, pod_asks};
use crate::device::codec::{
    Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
};
use crate::device::hami::{self, Handshake, register};
use crate::k8s::objects::{Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, Grant, Inventory, Memory, Selector, Share,
    Sharing,
};
use crate::workload::containers;

pub struct Declared {
    plugin: Arc<DevicePlugin>,
    own: Declaration,
    handshake: Handshake,
}

impl Declared {
    pub fn new(plugin: Arc<DevicePlugin>, own: Declaration) -> Self {
        let handshake =
            Handshake::with_keys(&own.word, own.allocated.clone(), own.to_allocate.clone());
        Self { plugin, own, handshake }
    }

    fn cores(&self) -> Option<&Cores> {
        self.own.cores.as_ref().map(|it| &it.0)
    }

    fn sizes(&self) -> &[u32] {
        self.own.memory.as_ref().map_or(&[], |it| &it.0.sizes)
    }

    /// A card holds slices of one size, so each size is a class.
    fn class(&self, mib: u32) -> u8 {
        let fitting = (1..).zip(self.sizes()).find(|(_, size)| **size >= mib);
        fitting.map_or(self.sizes().len() as u8, |(class, _)| class)
    }

    fn registration(&self, node: &Node, text: &str) -> Result<Registration, String> {
        let mut cards = register::parse_grouped(text, self.own.group_by.as_deref())?;
        for Card { capacity, details, .. } in &mut cards {
            // The ledger counts cores in percent.
            if self.cores().is_some_and(|it| it.in_units) || !self.sizes().is_empty() {
                *details = Some(
                    std::mem::replace(&mut capacity.cores, Share::ALL_CORES).to_string().into(),
                );
            }
            // Some plugins of whole cards register no memory.
            capacity.memory = capacity.memory.max(1);
        }
        let mut found = Registration::new(Inventory::new(self.plugin.kind(""), cards)?);
        if let Some(memory) = &self.own.memory {
            found.total_unless_offered(
                node,
                &memory.0.resource,
                |card| card.capacity.memory.into(),
                memory.0.unit_mib,
            );
        }
        if let Some(cores) = self.cores() {
            found.total_unless_offered(node, &cores.resource, |_| 100, 1);
        }
        found.require_offer(node, &self.own.count);
        Ok(found)
    }

    /// 0 if the container names none.
    fn mebibytes(&self, container: &Container) -> Result<u32, String> {
        let Some(memory) = &self.own.memory else { return Ok(0) };
        let mib = amounts::mebibytes(container, &memory.0.resource, memory.0.unit_mib)?;
        Ok(self.sizes().iter().copied().find(|&size| mib > 0 && size >= mib).unwrap_or(mib))
    }

    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
    ) -> Result<ContainerRequest, String> {
        let mib = self.mebibytes(container)?;
        let asked = self.cores().map(|it| amount(container, &it.resource)).transpose()?.flatten();
        let is_whole = whole.count > 1 && !self.own.slices_several_cards;
        let cores = match (self.cores(), asked, self.sizes().last()) {
            (_, _, Some(_)) if mib == 0 => 100,
            (_, _, Some(&all)) => u64::from(mib) * 100 / u64::from(all),
            (Some(it), Some(asked), _) if it.in_units && !(1..=100).contains(&asked) => {
                return Err(format!("{} must be from 1 to 100", it.resource));
            }
            (Some(it), Some(..=99), _) if is_whole => {
                return Err(format!(
                    "a slice cannot span several cards; ask for one, or leave out {}",
                    it.resource
                ));
            }
            (Some(_), None, _) if is_whole => 100,
            (Some(it), asked, _) => asked.unwrap_or(it.default.into()),
            (None, ..) => 0,
        };
        let memory = if mib == 0 { Memory::Percent(100) } else { Memory::MiB(mib) };
        Ok(ContainerRequest { memory, cores: cores.min(100) as u32, ..whole })
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let refine = |container: &Container, whole| self.container(container, whole);
        let mut request =
            amounts::card_request(pod, self.plugin.kind(""), &self.own.count, refine)?;
        if let Some([wanted, unwanted]) = &self.own.id_selectors {
            request.selectors.extend(hami::id_selectors(pod, wanted, unwanted)?);
        }
        if let Some([wanted, unwanted]) = &self.own.model_selectors {
            request.selectors.extend(hami::selector(pod, wanted, |parts| Selector::Model {
                parts,
                wanted: true,
            })?);
            request.selectors.extend(hami::selector(pod, unwanted, |parts| Selector::Model {
                parts,
                wanted: false,
            })?);
        }
        let all = Share { memory: u32::MAX, ..Share::default() };
        let mut classes = request.containers.iter().map(|it| self.class(it.share_of(all).memory));
        let class = classes.next().unwrap_or(0);
        if classes.any(|other| other != class) {
            return Err(
                "a card holds slices of one size, so give all containers the same memory".into()
            );
        }
        hami::steer(pod, CardRequest { class, ..request })
    }

    fn recorded(&self, pod: &Pod) -> Result<Recorded, String> {
        let asking = containers(pod).filter(|(_, it)| amounts::asks(it, &self.own.count));
        let (lifetimes, asking): (Vec<_>, Vec<_>) = asking.unzip();
        self.handshake.read_with(pod, &lifetimes, |entry, grant| {
            grant.sharing = Sharing::class(self.class(grant.share.memory));
            // Only the node knows how many units a card has, and the pod's spec has the percentage.
            if let Some(cores) = self.cores().filter(|it| it.in_units) {
                let asked = asking.get(entry).and_then(|it| it.amount(&cores.resource));
                grant.share.cores =
                    asked.map_or(cores.default.into(), |it| it.lenient(0).min(100) as u32);
            }
        })
    }
}

impl Codec for Declared {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &self.plugin
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let key = self.own.register.as_ref()?;
        Some(self.registration(node, node.annotation(key)?).map_err(|why| format!("{key}: {why}")))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let memory = self.own.memory.as_ref().map_or("", |it| &it.0.resource);
        let extras = [memory, self.cores().map_or("", |it| &it.resource)];
        ParsedRequest::of_slices(pod, &self.own.count, &extras, || self.alternative(pod))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        pod_asks(pod, &self.own.count).then(|| self.recorded(pod))
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        self.handshake.write_with(order, |Grant { card, share, .. }| {
            let units = order
                .decision
                .inventory
                .card(card)
                .and_then(|it| it.details.as_ref()?.parse::<u32>().ok());
            if let Some(units) = units.filter(|_| self.cores().is_some()) {
                share.cores = (units.saturating_mul(share.cores) / 100).max(1);
            }
        })
    }

    fn amend(&self, amendment: &mut Amendment) -> Result<(), String> {
        for (position, (_, container)) in containers(amendment.pod).enumerate() {
            let Some(count @ 1..) = amount(container, &self.own.count)? else { continue };
            if let Some(cores) = self.cores().filter(|it| it.summed && count > 1) {
                amendment.set_amount(position, &cores.resource, count.saturating_mul(100));
            }
            let mib = self.mebibytes(container)?;
            if let Some(memory) = self.own.memory.as_ref().filter(|_| self.sizes().contains(&mib)) {
                amendment.set_amount(
                    position,
                    &memory.0.resource,
                    mib.div_ceil(memory.0.unit_mib).into(),
                );
            }
            if let Some(variable) = &self.own.container_name_variable {
                amendment.set_variable(position, variable, &container.name);
            }
        }
        Ok(())
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        let cores = self.cores().map(|it| it.resource.clone()).unwrap_or_default();
        let memory = self.own.memory.as_ref().map(|it| (it.0.resource.clone(), it.0.unit_mib));
        Vec::from_iter(memory.map(|memory| SliceResources {
            kind: self.plugin.kind(""),
            memory,
            cores,
        }))
    }
}
