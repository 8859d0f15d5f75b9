//! Searches for the smallest changes that would let pods fit. Each is tried before it is offered.

use std::cell::Cell;
use std::sync::Arc;

use serde::Serialize;

use super::knobs::{self, Knob};
use super::simulator::{Obstacle, Simulator};
use super::steps::{self, Step};
use crate::k8s::objects::{Object, Pod};
use crate::model::{PodRef, Reason};
use crate::placement::CycleState;
use crate::text::{counted, line};

/// Each asks every node, or plans a gang.
const MAX_TRIES: usize = 400;
const MAX_EDITS: usize = 3;
/// The most nodes that one change for several pods may touch.
const MAX_STEPS: usize = 16;
/// Up to this, every amount is tried, since rules allow some numbers of cards and not others.
const SMALL: u64 = 32;

#[derive(Serialize)]
pub struct Remedy {
    of: Target,
    pub change: String,
    /// All the pods that it waits for, of which `change` names only a few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<PodRef>,
}

impl Remedy {
    fn new(of: Target, change: &str) -> Self {
        Self { of, change: line(change), pods: Vec::new() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Pod,
    Cluster,
}

/// Pods that should all fit, and a simulator in which none of them has been placed.
pub struct Case<'a> {
    pub simulator: &'a Simulator<'a>,
    pub pods: &'a [Pod],
    /// How many of them do; 0 if those are only ones with no cards.
    pub fitting: usize,
    /// The other pods of its job are among these.
    pub unbound: &'a [Arc<Pod>],
}

/// The first pod of a case that does not fit, with the others placed in `simulator`.
pub struct Misfit<'a> {
    pub simulator: &'a Simulator<'a>,
    pub pod: &'a Pod,
    pub cycle: &'a CycleState<'a>,
    pub refused: &'a [(&'a str, Obstacle)],
}

struct Search<'a> {
    case: &'a Case<'a>,
    misfit: &'a Misfit<'a>,
    /// For each pod of the case, whether it asks for the same as the misfit, and so is edited with it.
    alike: Vec<bool>,
    /// So are the unbound pods of its job.
    peers: Vec<&'a Pod>,
    tries: Cell<usize>,
}

type Setting<'k> = (&'k Knob, u64);

/// Smallest first; the manifest's before the cluster's.
pub fn find(case: &Case, misfit: &Misfit) -> Vec<Remedy> {
    let is_busy =
        |(_, obstacle): &&(&str, Obstacle)| obstacle.reason() == Some(&Reason::PluginBusy);
    if let Some((node, _)) = misfit.refused.iter().find(is_busy) {
        let change = format!("wait until the device plugin on {node} has served earlier pods");
        return vec![Remedy::new(Target::Cluster, &change)];
    }
    let request = misfit.cycle.request;
    let like =
        |pod: &Pod| case.simulator.request(pod).ok().filter(|theirs| theirs.is_like(request));
    let is_peer = |pod: &&Pod| {
        request.membership.job.is_some()
            && like(pod).is_some_and(|theirs| theirs.membership.job == request.membership.job)
    };
    let neighbours = case
        .unbound
        .iter()
        .map(Arc::as_ref)
        .filter(|pod| pod.namespace_name() == misfit.pod.namespace_name());
    let alike = case.pods.iter().map(|pod| like(pod).is_some()).collect();
    let search = Search {
        case,
        misfit,
        alike,
        peers: neighbours.filter(is_peer).collect(),
        tries: Cell::new(0),
    };
    let of_pod = search.edits().into_iter().map(|change| Remedy::new(Target::Pod, &change));
    let of_cluster = [
        search.take(steps::repairs(misfit)),
        search.more_quota().map(|change| Remedy::new(Target::Cluster, &change)),
        search.take(steps::endings(misfit)),
    ];
    of_pod.chain(of_cluster.into_iter().flatten()).collect()
}

impl Search<'_> {
    fn edits(&self) -> Vec<String> {
        let Misfit { simulator, pod, cycle, refused } = self.misfit;
        let knobs = knobs::find(simulator, pod, cycle.request, refused);
        let single = |knob| Some(vec![(knob, self.least_turn(knob, &[])?)]);
        let mut edits: Vec<Vec<Setting>> = knobs.iter().filter_map(single).collect();
        if edits.is_empty() {
            edits.extend(self.several_at_once(&knobs));
        }
        let describe = |edit: Vec<Setting>| {
            let steps: Vec<String> =
                edit.iter().map(|(knob, value)| knob.describe(pod, *value)).collect();
            (edit.iter().map(|(knob, value)| knob.cost(*value)).sum(), steps.join(", and "))
        };
        let mut edits: Vec<(f64, String)> =
            self.fewer_pods().into_iter().chain(edits.into_iter().map(describe)).collect();
        edits.sort_by(|a, b| a.0.total_cmp(&b.0));
        edits.into_iter().take(MAX_EDITS).map(|(_, change)| change).collect()
    }

    /// For one pod in no job, a step that frees a node is sure to be enough.
    fn is_simple(&self) -> bool {
        self.case.pods.len() == 1 && self.misfit.cycle.request.membership.job.is_none()
    }

    fn fits(&self, settings: &[Setting]) -> bool {
        self.fits_after(settings, &[])
    }

    fn fits_after(&self, settings: &[Setting], steps: &[Step]) -> bool {
        if self.tries.replace(self.tries.get() + 1) >= MAX_TRIES {
            return false;
        }
        let mut simulator = self.case.simulator.clone();
        steps.iter().for_each(|step| step.simulate(&mut simulator));
        let mut edit = |pod: &Pod| {
            let mut pod = pod.clone();
            settings.iter().for_each(|(knob, value)| knob.turn(&mut pod, *value));
            simulator.apply(&pod);
            pod
        };
        let peers: Vec<Pod> = self.peers.iter().map(|peer| edit(peer)).collect();
        let pods: Vec<Pod> = self
            .case
            .pods
            .iter()
            .zip(&self.alike)
            .map(|(pod, &is_alike)| if is_alike { edit(pod) } else { pod.clone() })
            .collect();
        // Without the key that made it all-or-nothing, one member may fit while the gang does not.
        let may_split = self.misfit.cycle.member.as_ref().is_some_and(|it| it.all_or_nothing)
            && settings.iter().any(|(knob, _)| matches!(knob, Knob::Marker(_)));
        match &pods[..] {
            [_] if may_split && peers.len() > 1 => simulator.place_all(&peers),
            [only] => simulator.request(only).is_ok_and(|request| simulator.fits(only, &request)),
            _ => simulator.place_all(&pods),
        }
    }

    /// The value nearest to the present one that fits, along with the `others`.
    fn least_turn<'k>(&self, knob: &'k Knob, others: &[Setting<'k>]) -> Option<u64> {
        let fits = |value| self.fits(&[others, &[(knob, value)]].concat());
        match knob {
            Knob::Amount(amount) if amount.now <= SMALL && amount.may_rise() => {
                let steps =
                    (1..=amount.now).flat_map(|step| [amount.now + step, amount.now - step]);
                steps.filter(|&value| value > 0).find(|&value| fits(value))
            }
            Knob::Amount(amount) => largest_below(amount.now, fits),
            _ => fits(0).then_some(0),
        }
    }

    /// Gives up everything, and then takes back as much as it can.
    fn several_at_once<'k>(&self, knobs: &'k [Knob]) -> Option<Vec<Setting<'k>>> {
        let mut settings: Vec<Setting> = knobs.iter().map(|knob| (knob, 1)).collect();
        if knobs.len() < 2 || !self.fits(&settings) {
            return None;
        }
        for knob in knobs {
            settings.retain(|(other, _)| !std::ptr::eq(*other, knob));
            if !self.fits(&settings) {
                settings.push((knob, self.least_turn(knob, &settings).unwrap_or(1)));
            }
        }
        Some(settings)
    }

    fn fewer_pods(&self) -> Option<(f64, String)> {
        let Misfit { simulator, pod, cycle, refused } = self.misfit;
        let is_whole = refused
            .iter()
            .any(|(_, obstacle)| matches!(obstacle.reason(), Some(Reason::GangDoesNotFit { .. })));
        let ((room, size), verb) = match self.case.fitting {
            0 if is_whole => (simulator.gang_room(pod, cycle)?, "make the gang"),
            0 => return None,
            _ if pod.node().is_some() => return None,
            fitting => ((fitting as u64, self.case.pods.len() as u64), "ask for"),
        };
        Some((
            (size - room) as f64 / size as f64,
            format!("{verb} {} instead of {size}", counted(room as usize, "pod")),
        ))
    }

    /// Places the pods with no quota in force, to see what they come to.
    fn more_quota(&self) -> Option<String> {
        let mut reasons = self.misfit.refused.iter().filter_map(|(_, obstacle)| obstacle.reason());
        reasons.find(|reason| matches!(reason, Reason::Quota { .. }))?;
        let (namespace, mut trial) =
            (self.misfit.pod.namespace_name(), self.case.simulator.clone());
        trial.statement.simulate().ledger.raise_quotas(namespace, [u64::MAX; 2]);
        trial.place_all(self.case.pods).then_some(())?;
        let limits = self.case.simulator.statement.ledger.quotas(namespace).iter();
        let [memory, cores] = limits.fold([0; 2], |most: [u64; 2], limit| {
            let used = trial.statement.ledger.quota_used(namespace, limit);
            [0, 1].map(|at| most[at].max(used[at].saturating_sub(limit.amounts[at])))
        });
        // A limit that is used up also stops a pod that names no cores.
        let mut raises = [cores, cores + 1]
            .map(|cores| steps::quota_raise(namespace, [memory, cores]))
            .into_iter();
        raises
            .find(|raise| self.fits_after(&[], std::slice::from_ref(raise)))
            .map(|raise| raise.words)
    }

    /// Each of the `steps` lets the misfit onto one node. Takes as few as all the pods need.
    fn take(&self, steps: impl Iterator<Item = Step>) -> Option<Remedy> {
        let mut steps: Vec<Step> =
            steps.take(if self.is_simple() { 1 } else { MAX_STEPS }).collect();
        if !self.is_simple() && !steps.is_empty() {
            self.fits_after(&[], &steps).then_some(())?;
            for position in (0..steps.len()).rev() {
                let step = steps.remove(position);
                if !self.fits_after(&[], &steps) {
                    steps.insert(position, step);
                }
            }
        }
        let pods = steps.iter().flat_map(Step::awaited_pods).cloned().collect();
        Some(Remedy { pods, ..Remedy::new(Target::Cluster, &steps::describe(&steps)?) })
    }
}

/// The largest value from 1 up to, but not including, `limit` that `fits`, given that less fits more.
pub fn largest_below(limit: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut good, mut bad) = (Some(1).filter(|&least| least < limit && fits(least))?, limit);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *if fits(middle) { &mut good } else { &mut bad } = middle;
    }
    Some(good)
}
