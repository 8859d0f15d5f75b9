//! The pod annotations through which all of HAMi's plugins are given cards, and answer.

use k8s_openapi::jiff::Timestamp;

use super::devices;
use crate::device::codec::{Allocation, Answer, Recorded};
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{Grant, Lifetime};

const NODE: &str = "hami.io/vgpu-node";
const TIME: &str = "hami.io/vgpu-time";
pub const BIND_PHASE: &str = "hami.io/bind-phase";
pub const BIND_TIME: &str = "hami.io/bind-time";

const MAX_LABEL_LENGTH: usize = 63;

/// One vendor's pair of device lists.
pub struct Handshake {
    /// The vendor's name in the lists.
    word: String,
    pub allocated: String,
    to_allocate: String,
}

impl Handshake {
    /// `stem` is the vendor's name in the keys.
    pub fn new(stem: &str, word: &str) -> Self {
        let key = |end| format!("hami.io/{stem}-devices-{end}");
        Self::with_keys(word, key("allocated"), key("to-allocate"))
    }

    pub fn with_keys(word: &str, allocated: String, to_allocate: String) -> Self {
        Self { word: word.into(), allocated, to_allocate }
    }

    pub fn write(&self, order: &Allocation) -> Strings {
        self.write_with(order, |_| ())
    }

    /// `convert` puts a grant into the plugin's units.
    pub fn write_with(&self, order: &Allocation, convert: impl Fn(&mut Grant)) -> Strings {
        let mut lists = Vec::from_iter(order.by_position().into_iter().map(<[Grant]>::to_vec));
        lists.iter_mut().flatten().for_each(convert);
        let list = devices::encode(&self.word, &lists);
        let now = order.now.as_second().to_string();
        let annotations: [(&str, &str); 6] = [
            (NODE, order.node),
            (TIME, &now),
            (&self.allocated, &list),
            (&self.to_allocate, &list),
            (BIND_PHASE, "allocating"),
            (BIND_TIME, &now),
        ];
        annotations.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// `lifetimes` are those of the pod's containers that request cards.
    pub fn read(&self, pod: &Pod, lifetimes: &[Lifetime]) -> Result<Recorded, String> {
        self.read_with(pod, lifetimes, |_, _| ())
    }

    /// `convert` gets each grant with the number of its container among those.
    pub fn read_with(
        &self,
        pod: &Pod,
        lifetimes: &[Lifetime],
        convert: impl Fn(usize, &mut Grant),
    ) -> Result<Recorded, String> {
        let unreadable = |why: String| format!("{} {why}", self.allocated);
        let list =
            pod.annotation(&self.allocated).ok_or_else(|| unreadable("is missing".into()))?;
        let mut entries = devices::entries(list).map_err(unreadable)?;
        for (number, grants) in entries.iter_mut().enumerate() {
            grants.iter_mut().for_each(|grant| convert(number, grant));
        }
        Ok(Recorded {
            by_container: devices::by_container(list, &entries),
            grants: devices::peak_use(entries, lifetimes).map_err(unreadable)?,
            answer: self.answer(pod, lifetimes.len()),
            missing_labels: missing_labels(pod),
            ..Recorded::default()
        })
    }

    /// The plugin is done when it has served every container or given up. `bind-phase: success`
    /// and a removed lock prove nothing: the Ascend plugin writes them after its first container.
    fn answer(&self, pod: &Pod, containers: usize) -> Answer {
        let since = pod.unix_time(BIND_TIME).unwrap_or(Timestamp::MAX);
        match pod.annotation(&self.to_allocate).map_or(0, devices::unserved).min(containers) {
            _ if pod.annotation(BIND_PHASE) == Some("failed") => Answer::Failed,
            0 => Answer::Served,
            left => Answer::Unserved { since, served: containers - left, left },
        }
    }
}

/// The node monitor finds its pods by this label, which a Binding cannot carry.
pub fn missing_labels(pod: &Pod) -> Strings {
    let node =
        pod.node().filter(|node| node.len() <= MAX_LABEL_LENGTH && pod.label(NODE) != Some(node));
    node.map(|node| (NODE.to_owned(), node.to_owned())).into_iter().collect()
}
