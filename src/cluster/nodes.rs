//! Mirrors nodes into the ledger.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::oneshot;

use super::api::Notice;
use super::{Cluster, node_notes};
use crate::model::{Closure, NodeName};
use crate::objects::{Node, Object};
use crate::topology::KEY;
use crate::vendor::hami::NodeLock;
use crate::vendor::{self, DeviceInfo, NodeData, NodeReading};

/// Some nodes are described by two objects, which change on different watches.
#[derive(Default)]
pub(super) struct NodeSources {
    objects: HashMap<NodeName, Node>,
    device_infos: HashMap<NodeName, DeviceInfo>,
}

impl Cluster {
    /// Nodes are read through the topology and then dropped, so a new topology means a new list.
    pub(super) async fn follow_nodes(self: &Arc<Self>, first_list: oneshot::Sender<()>) {
        let mut first_list = Some(first_list);
        let mut listed = HashSet::new();
        let mut sites = self.site.subscribe();
        let mut events = self.api.watch_nodes();
        loop {
            let event = tokio::select! {
                Ok(()) = sites.changed() => {
                    events = self.api.watch_nodes();
                    continue;
                }
                Some(event) = events.next() => event,
                else => return,
            };
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(node) => drop(listed.insert(self.see_node(node))),
                Event::Apply(node) => drop(self.see_node(node)),
                Event::Delete(node) => self.forget_node(&node.name().into()),
                Event::InitDone => {
                    let mut known = Vec::new();
                    self.engine.ledger.for_each_node(|name, _| known.push(name.clone()));
                    known
                        .iter()
                        .filter(|name| !listed.contains(*name))
                        .for_each(|name| self.forget_node(name));
                    listed = HashSet::new();
                    first_list.take().map(|signal| signal.send(()));
                }
            }
        }
    }

    pub(super) fn set_device_info(self: &Arc<Self>, name: &NodeName, info: Option<DeviceInfo>) {
        let mut sources = self.node_sources.lock();
        if sources.device_infos.get(name) == info.as_ref() {
            return;
        }
        match info {
            Some(info) => sources.device_infos.insert(name.clone(), info),
            None => sources.device_infos.remove(name),
        };
        if let Some(node) = sources.objects.get(name) {
            self.read_node(name, NodeData { node, device_info: sources.device_infos.get(name) });
        }
    }

    fn see_node(self: &Arc<Self>, node: Node) -> NodeName {
        let name: NodeName = node.name().into();
        let mut sources = self.node_sources.lock();
        self.read_node(
            &name,
            NodeData { node: &node, device_info: sources.device_infos.get(&name) },
        );
        match vendor::may_use_device_info(&node) {
            true => sources.objects.insert(name.clone(), node),
            false => sources.objects.remove(&name),
        };
        name
    }

    fn read_node(self: &Arc<Self>, name: &NodeName, data: NodeData) {
        let ledger = &self.engine.ledger;
        let site = self.site.borrow().clone();
        let NodeReading { node, links, totals, complaint, matrix } =
            match self.options.node_selector.matches(data.node) {
                true => site.read(&self.codecs.load(), data),
                false => NodeReading::closed(Closure::NotManaged, None).with_host(data.node),
            };
        let in_doubt =
            matches!(node.closure, Some(Closure::UnreadableInventory | Closure::Contested));
        // Outside the selector the totals may be another instance's, unless the node has only just left.
        if !in_doubt && (node.closure != Some(Closure::NotManaged) || self.gates.contains_key(name))
        {
            self.plan_capacity(data.node, &totals);
        }
        // Elsewhere the lock is another allocator's business.
        let (is_ours, is_new) =
            (node.inventory.is_some() || in_doubt, !self.gates.contains_key(name));
        let lock_changed = if is_ours {
            let gate = self.gates.entry(name.clone()).or_default();
            *gate.notes.lock() = node_notes::on(data.node);
            gate.see_lock(NodeLock::of(data.node))
        } else {
            self.gates.remove(name).is_some()
        };
        if lock_changed {
            ledger.set_stuck_lock(name, None);
        }
        let report = vendor::faults::on_node(data.node);
        ledger.set_faults(name, &report.source.clone(), Some(report));
        let mismatch = matrix
            .and_then(|fit| fit.mismatch)
            .map(|error| format!("{KEY}: {error}; the matrix is passed over there"));
        let changed = ledger.set_node(name, node, links, complaint.or(mismatch.clone()));
        if is_ours && is_new {
            self.adopt_notes(name, data.node);
        }
        if let Some(message) = mismatch.filter(|_| changed) {
            self.notify(Notice {
                warns: true,
                about: site.source,
                reason: "InvalidTopology",
                message,
            });
        }
    }

    fn forget_node(&self, name: &NodeName) {
        self.node_sources.lock().objects.remove(name);
        let report = vendor::faults::on_node(&Node::default());
        self.engine.ledger.set_faults(name, &report.source, None);
        self.engine.ledger.remove_node(name);
        self.gates.remove(name);
    }
}
