//! Turns a watch into applies and deletes. An object that vanished while the watch was broken is
//! deleted like any other, so a handler needs no code for relists.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;

use super::api::{Unavailable, Watch};
use super::objects::Object;

pub enum Change<K> {
    Applied(K),
    /// The object's key, and its last version if the watch saw it go.
    Deleted(Arc<str>, Option<K>),
    /// Every change up to the end of a list has been delivered.
    Synced,
    /// An absent kind has no objects. A failing one keeps those that it had.
    Unavailable(Unavailable),
}

pub struct Informer<K> {
    events: Watch<K>,
    key: fn(&K) -> Arc<str>,
    known: HashSet<Arc<str>>,
    /// The keys that the list in progress has shown.
    listed: HashSet<Arc<str>>,
    /// To be delivered, last first.
    backlog: Vec<Change<K>>,
    /// The version of the object that was delivered last, if the log is to show it.
    delivered: Option<String>,
}

impl<K: Object> Informer<K> {
    pub fn new(events: Watch<K>, key: fn(&K) -> Arc<str>) -> Self {
        Self {
            events,
            key,
            known: HashSet::new(),
            listed: HashSet::new(),
            backlog: Vec::new(),
            delivered: None,
        }
    }

    /// Goes on with another watch, whose list delivers every object again.
    pub fn restart(&mut self, events: Watch<K>) {
        self.events = events;
        self.backlog.retain(|change| matches!(change, Change::Deleted(..)));
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<Change<K>> {
        if let Some(version) = self.delivered.take() {
            tracing::trace!("handled resourceVersion {version}.");
        }
        let change = self.receive().await?;
        if let (Change::Applied(object), true) = (&change, tracing::enabled!(tracing::Level::TRACE))
        {
            self.delivered = Some(object.resource_version().into());
        }
        Some(change)
    }

    async fn receive(&mut self) -> Option<Change<K>> {
        while self.backlog.is_empty() {
            match self.events.next().await? {
                Ok(Event::Init) => self.listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let key = (self.key)(&object);
                    self.known.insert(key.clone());
                    self.listed.insert(key);
                    return Some(Change::Applied(object));
                }
                Ok(Event::Apply(object)) => {
                    self.known.insert((self.key)(&object));
                    return Some(Change::Applied(object));
                }
                Ok(Event::Delete(object)) => {
                    let key = (self.key)(&object);
                    self.known.remove(&key);
                    return Some(Change::Deleted(key, Some(object)));
                }
                Ok(Event::InitDone) => self.end_list(Change::Synced),
                Err(why @ (Unavailable::Absent | Unavailable::Forbidden)) => {
                    self.listed.clear();
                    self.end_list(Change::Unavailable(why));
                }
                Err(failing) => return Some(Change::Unavailable(failing)),
            }
        }
        self.backlog.pop()
    }

    fn end_list(&mut self, last: Change<K>) {
        let earlier = std::mem::replace(&mut self.known, std::mem::take(&mut self.listed));
        let mut vanished: Vec<_> = earlier.difference(&self.known).cloned().collect();
        vanished.sort();
        self.backlog.push(last);
        self.backlog.extend(vanished.into_iter().map(|key| Change::Deleted(key, None)));
    }
}
