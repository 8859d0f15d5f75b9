//! The things in a manifest that could be turned down or left out. They are found by trying what
//! changes the request, so no vendor's keys are named here.

use k8s_openapi::api::core::v1::Toleration;

use super::simulator::{Obstacle, Simulator};
use crate::k8s::objects::{Object, Pod, Quantity};
use crate::model::{ContainerRequest, Hurdle, Membership, Memory, Request, Taint};
use crate::text::printable;
use crate::workload::containers;

const MAX_KNOBS: usize = 24;
/// Stands for the memory of a whole card, in any vendor's unit.
const ALL_MEMORY: u64 = 1_000_000;

pub enum Knob {
    Amount(Amount),
    Marker(String),
    NodeSelector(String),
    NodeAffinity,
    Taint(Taint),
}

pub struct Amount {
    /// Init containers first; `None` for a number in a label or an annotation.
    container: Option<usize>,
    key: String,
    pub now: u64,
    unit: &'static str,
    /// Labels and annotations that must say the same number.
    echoes: Vec<String>,
}

impl Amount {
    fn of_resource(container: usize, key: &str, quantity: &Quantity) -> Self {
        let (now, unit) = match key {
            "cpu" => (quantity.lenient(3), "m"),
            _ if key == "memory" || quantity.text().ends_with('i') => {
                (quantity.lenient(0) >> 20, "Mi")
            }
            _ => (quantity.lenient(0), ""),
        };
        Self { container: Some(container), key: key.into(), now, unit, echoes: Vec::new() }
    }

    /// Machines' rules can refuse a number of cards and allow a larger one.
    pub fn may_rise(&self) -> bool {
        self.unit.is_empty()
    }

    fn set(&self, pod: &mut Pod, value: u64) {
        let text = format!("{value}{}", self.unit);
        if let Some(container) =
            self.container.and_then(|position| pod.spec.containers_mut().nth(position))
        {
            let resources = &mut container.resources;
            resources.requests.entry(self.key.clone()).and_modify(|old| *old = text.clone().into());
            resources.limits.insert(self.key.clone(), text.clone().into());
        }
        for markers in
            [&mut pod.metadata.annotations, &mut pod.metadata.labels].into_iter().flatten()
        {
            markers
                .iter_mut()
                .filter(|(key, _)| self.echoes.contains(key))
                .for_each(|(_, old)| old.clone_from(&text));
        }
    }
}

impl Knob {
    /// `value` matters only for an amount.
    pub fn turn(&self, pod: &mut Pod, value: u64) {
        match self {
            Self::Amount(amount) => amount.set(pod, value),
            Self::Marker(key) => {
                for markers in
                    [&mut pod.metadata.annotations, &mut pod.metadata.labels].into_iter().flatten()
                {
                    markers.remove(key);
                }
            }
            Self::NodeSelector(key) => drop(pod.spec.node_selector.remove(key)),
            Self::NodeAffinity => drop(pod.spec.affinity.remove("nodeAffinity")),
            Self::Taint(taint) => pod.spec.tolerations.push(Toleration {
                key: Some(taint.key.to_string()),
                operator: Some("Exists".into()),
                ..Toleration::default()
            }),
        }
    }

    pub fn describe(&self, pod: &Pod, value: u64) -> String {
        match self {
            Self::Amount(Amount { key, now: ALL_MEMORY, unit: "", .. }) => {
                format!("share a card, with {key}: {value}")
            }
            Self::Amount(Amount { container, key, now, unit, echoes }) => {
                let container = container
                    .filter(|_| containers(pod).count() > 1)
                    .and_then(|position| containers(pod).nth(position));
                let place = container
                    .map(|(_, container)| format!(" in container {}", printable(&container.name)));
                let also: String = echoes
                    .iter()
                    .filter(|echo| *echo != key)
                    .map(|echo| format!(", and {echo} too"))
                    .collect();
                format!(
                    "set {key} to {value}{unit} instead of {now}{unit}{}{also}",
                    place.unwrap_or_default()
                )
            }
            Self::Marker(key) => format!("remove {key}"),
            Self::NodeSelector(key) => format!("remove {key} from the nodeSelector"),
            Self::NodeAffinity => "remove the required node affinity".into(),
            Self::Taint(taint) => format!("tolerate the taint {}", taint.key),
        }
    }

    /// From 0 to 1, how much of what the pod asked for is given up.
    pub fn cost(&self, value: u64) -> f64 {
        match self {
            Self::Amount(amount) => {
                amount.now.abs_diff(value) as f64 / amount.now.max(value) as f64
            }
            Self::Marker(_) => 0.4,
            Self::NodeSelector(_) | Self::NodeAffinity | Self::Taint(_) => 0.6,
        }
    }
}

/// Preferences first, then amounts.
pub fn find(
    simulator: &Simulator,
    pod: &Pod,
    request: &Request,
    refused: &[(&str, Obstacle)],
) -> Vec<Knob> {
    let after = |knob: &Knob, value| {
        let mut edited = pod.clone();
        knob.turn(&mut edited, value);
        simulator.request(&edited)
    };
    let is_preference = |edited: &Request| {
        essence(edited) != essence(request)
            && identity(&edited.membership) == identity(&request.membership)
    };
    let markers = || pod.metadata.annotations.iter().flatten().chain(pod.labels()).take(256);
    let mut knobs = Vec::new();
    for (key, text) in markers() {
        let now = text.parse().unwrap_or(0);
        let number = Knob::Amount(Amount {
            container: None,
            key: key.clone(),
            now,
            unit: "",
            echoes: vec![key.clone()],
        });
        let candidates = [Some(Knob::Marker(key.clone())), (now > 1).then_some(number)];
        knobs.extend(candidates.into_iter().flatten().find(|knob| {
            after(knob, now.saturating_sub(1)).is_ok_and(|edited| is_preference(&edited))
        }));
    }
    knobs.extend(pod.spec.node_selector.keys().cloned().map(Knob::NodeSelector));
    for (_, obstacle) in refused {
        let knob = match obstacle {
            Obstacle::Scheduler(Hurdle::NodeAffinity) => Knob::NodeAffinity,
            Obstacle::Scheduler(Hurdle::Taint(taint)) if !taint.is_passing() => {
                Knob::Taint(taint.clone())
            }
            _ => continue,
        };
        if knobs.len() < MAX_KNOBS / 2
            && knobs.iter().all(|known| known.describe(pod, 0) != knob.describe(pod, 0))
        {
            knobs.push(knob);
        }
    }
    for (position, (_, container)) in containers(pod).enumerate() {
        let own = container
            .resources
            .requests
            .iter()
            .filter(|(name, _)| ["cpu", "memory"].contains(&name.as_str()));
        for (name, quantity) in container.extended_resources().chain(own) {
            let amount = Amount::of_resource(position, name, quantity);
            let (now, alone) = (amount.now, Knob::Amount(amount));
            let echoes = markers()
                .filter(|(_, text)| text.parse() == Ok(now))
                .map(|(key, _)| key.clone())
                .collect();
            let together =
                Knob::Amount(Amount { echoes, ..Amount::of_resource(position, name, quantity) });
            if now > 1 {
                let is_bound = after(&alone, now - 1).is_err() && after(&together, now - 1).is_ok();
                knobs.push(if is_bound { together } else { alone });
            }
        }
    }
    knobs.extend(slice_of_whole(simulator, pod, request));
    knobs.truncate(MAX_KNOBS);
    knobs
}

/// Only for a pod of one card: a job of several wants them whole.
fn slice_of_whole(simulator: &Simulator, pod: &Pod, request: &Request) -> Option<Knob> {
    let (alternative, codecs) = (request.cards.first()?, simulator.app.store.codecs());
    let [ContainerRequest { position, count: 1, memory: Memory::Percent(100), .. }] =
        alternative.containers[..]
    else {
        return None;
    };
    let key = codecs.slice_resources().find(|meter| meter.kind == alternative.kind)?.memory.0;
    let names_memory = containers(pod)
        .nth(position)?
        .1
        .extended_resources()
        .any(|(name, _)| name.starts_with(&key));
    (!names_memory).then(|| {
        Knob::Amount(Amount {
            container: Some(position),
            key,
            now: ALL_MEMORY,
            unit: "",
            echoes: Vec::new(),
        })
    })
}

/// What makes the pod one of its job, which is nobody's to give up.
fn identity(membership: &Membership) -> Membership {
    Membership {
        locality: Default::default(),
        constraints: Default::default(),
        ..membership.clone()
    }
}

/// A request carries all the pod's labels, whether or not a rule looks at them.
fn essence(request: &Request) -> Request {
    let mut request = request.clone();
    request.cards.iter_mut().for_each(|alternative| alternative.labels.clear());
    request.membership.constraints = Default::default();
    request
}
