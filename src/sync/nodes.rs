//! Mirrors nodes into the ledger.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Syncer, TopologyConfig};
use crate::controllers::node_notes::{self, MISSING_CARDS};
use crate::device::faults::on_node;
use crate::device::hami::NodeLock;
use crate::device::{self, Codecs, DeviceInfo, NodeData, NodeReading};
use crate::k8s::objects::{Node, Object};
use crate::k8s::{Change, Informer};
use crate::model::{ClosedReason, NodeName};
use crate::topology::KEY;

/// How many nodes are read again before the watch gets its turn.
const BATCH: usize = 64;

/// The raw objects are kept, so that a new topology needs no new list.
#[derive(Default)]
pub(super) struct NodeSources {
    objects: HashMap<NodeName, Node>,
    /// These come from ConfigMaps, and so on another watch.
    device_infos: HashMap<NodeName, DeviceInfo>,
}

impl NodeSources {
    fn get(&self, name: &str) -> Option<NodeData<'_>> {
        Some(NodeData { node: self.objects.get(name)?, device_info: self.device_infos.get(name) })
    }
}

impl Syncer {
    pub(super) async fn follow_nodes(self: Arc<Self>) {
        let (mut configs, mut topologies) =
            (self.device_config.subscribe(), self.topology.subscribe());
        let _ = self.awaited_kinds.subscribe().wait_for(|kinds| kinds.is_empty()).await;
        let _ = configs.wait_for(Option::is_some).await;
        configs.mark_changed();
        let mut informer = Informer::new(self.api.watch_nodes(), |node| node.name().into());
        let (mut topology, mut is_listed) = (topologies.borrow_and_update().clone(), false);
        // The nodes to read again, and whether only their place in the fabric can have changed.
        let (mut stale, mut only_fabric) = (Vec::<NodeName>::new(), false);
        loop {
            if configs.has_changed().unwrap_or_default() {
                self.nodes_synced.send_replace(false);
                self.engine.set_ready(false);
                let codecs = Codecs::new(&configs.borrow_and_update().clone().unwrap_or_default());
                self.store.codecs.store(Arc::new(codecs));
                self.apply_quotas();
                (stale, only_fabric) = (self.nodes.lock().objects.keys().cloned().collect(), false);
            }
            if stale.is_empty() && is_listed {
                self.nodes_synced.send_if_modified(|synced| !std::mem::replace(synced, true));
            }
            tokio::select! {
                Ok(()) = configs.changed() => configs.mark_changed(),
                Ok(()) = topologies.changed(), if stale.is_empty() => {
                    let earlier = std::mem::replace(&mut topology, topologies.borrow_and_update().clone());
                    only_fabric = topology.differs_only_in_fabric(&earlier);
                    stale = self.nodes.lock().objects.keys().cloned().collect();
                }
                () = tokio::task::yield_now(), if !stale.is_empty() => {
                    self.read_nodes(&stale.split_off(stale.len().saturating_sub(BATCH)), only_fabric);
                }
                change = informer.next() => match change {
                    Some(Change::Applied(node)) => {
                        let (name, mut sources) = (NodeName::from(node.name()), self.nodes.lock());
                        sources.objects.insert(name.clone(), node);
                        self.read_node(&name, &sources);
                    }
                    Some(Change::Deleted(name, _)) => self.remove_node(&name.into()),
                    Some(_) => is_listed = true,
                    None => return,
                },
            }
        }
    }

    pub(super) fn with_nodes<T>(&self, read: impl FnOnce(&[&Node]) -> T) -> T {
        read(&Vec::from_iter(self.nodes.lock().objects.values()))
    }

    pub(super) fn set_device_info(&self, name: &NodeName, info: Option<DeviceInfo>) {
        let mut sources = self.nodes.lock();
        if sources.device_infos.get(name) != info.as_ref() {
            sources.device_infos.remove(name);
            sources.device_infos.extend(info.map(|info| (name.clone(), info)));
            self.read_node(name, &sources);
        }
    }

    pub(super) fn read_nodes(&self, names: &[NodeName], only_fabric: bool) {
        let (sources, config) = (self.nodes.lock(), self.topology.borrow().clone());
        let has_moved = |name: &NodeName| {
            let address = sources.get(name).map(|data| config.address(data));
            self.engine
                .node(name)
                .is_none_or(|info| Some(info.to_ref().address) != address.as_deref())
        };
        names
            .iter()
            .filter(|name| !only_fabric || has_moved(name))
            .for_each(|name| self.read_node(name, &sources));
    }

    fn read_node(&self, name: &NodeName, sources: &NodeSources) {
        let Some(data) = sources.get(name) else { return };
        let config: TopologyConfig = self.topology.borrow().clone();
        let mut reading = match self.options.node_selector.matches(data.node) {
            true => {
                let of_plugins = config.read(&self.store.codecs(), data);
                self.store.dra.read().amend(data.node, &config.topology, of_plugins)
            }
            false => NodeReading::closed(ClosedReason::NotManaged, None).with_host(data.node),
        };
        for report in on_node::read(data.node, &mut reading, &config.fault_rules) {
            self.engine.set_faults(name, &report.source.clone(), Some(report));
        }
        let NodeReading { mut node, links, mut totals, mut data_error, matrix } = reading;
        if let Some(inventory) = &node.inventory {
            let amount = (inventory.size.max(inventory.cards().len()) * crate::model::WHOLE) as u64;
            totals.extend(self.options.millicards.then(|| (device::MILLICARDS.into(), amount)));
            totals.extend(
                self.options.placeholders.then(|| (device::PLACEHOLDER_MILLICARDS.into(), amount)),
            );
        }
        if let Some(why) = self.left_to_hami(data.node, node.inventory.as_ref()) {
            (node.closed, data_error) = (Some(ClosedReason::OtherAllocator), Some(why));
        }
        let in_doubt = matches!(
            node.closed,
            Some(ClosedReason::UnreadableInventory | ClosedReason::Contested)
        );
        // On other nodes the lock is another allocator's business.
        let has_cards =
            node.inventory.is_some() && node.closed != Some(ClosedReason::OtherAllocator);
        let (is_ours, was_ours) = (has_cards || in_doubt, self.binder.serves(name));
        // Outside the selector the totals may be another instance's, unless the node has only just left.
        let owns_totals = !in_doubt && (node.closed != Some(ClosedReason::NotManaged) || was_ours);
        let totals = Some(&totals).filter(|_| owns_totals && self.options.publish_capacity);
        let mut status = self.store.node_statuses.entry(name.clone()).or_default();
        let was_missing = status.notes.as_ref().is_some_and(|it| it.contains_key(MISSING_CARDS));
        status.update(data.node, is_ours, totals);
        drop(status);
        self.binder.set_node(name, is_ours.then(|| NodeLock::of(data.node)));

        let mismatch = matrix.and_then(|fit| fit.mismatch);
        let mismatch = mismatch
            .map(|error| format!("{KEY}: {error}; toposched ignores the matrix for that node"));
        let is_changed = self.engine.set_node(name, node, links, data_error.or(mismatch.clone()));
        // An operator removes the annotation to say that the cards are gone for good.
        if was_missing && data.node.annotation(MISSING_CARDS).is_none() {
            self.engine.set_lost_cards(name, Vec::new());
        }
        if is_ours && !was_ours {
            node_notes::adopt(&self.engine, data.node, self.api.now());
        }
        if let Some(message) = mismatch.filter(|_| is_changed) {
            self.recorder.warn(config.source, "InvalidTopology", message);
        }
    }

    fn remove_node(&self, name: &NodeName) {
        self.nodes.lock().objects.remove(name);
        on_node::SOURCES.iter().for_each(|source| self.engine.set_faults(name, source, None));
        self.engine.remove_node(name);
        self.binder.set_node(name, None);
        self.store.node_statuses.remove(name);
    }
}
