//! Searches for the smallest changes that would let a pod fit. Each is tried before it is offered.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::hearing::{Court, Obstacle};
use super::knobs::{self, Knob};
use crate::model::{Reason, Request, Size, Taint};
use crate::objects::{Hurdle, Object, Pod};
use crate::placement::Goal;
use crate::text::{counted, line, some_of};

/// Each asks every node, or plans a gang.
const MAX_TRIES: usize = 400;
const MAX_EDITS: usize = 3;
/// Up to this, every amount is tried, since rules allow some numbers of cards and not others.
const SMALL: u64 = 32;

#[derive(Serialize)]
pub struct Remedy {
    /// `pod` for a change to the manifest, and `cluster` for any other.
    pub of: &'static str,
    pub change: String,
}

impl Remedy {
    pub fn of_pod(change: &str) -> Self {
        Self { of: "pod", change: line(change) }
    }
}

pub struct Search<'a> {
    pub court: &'a Court<'a>,
    pub pod: &'a Pod,
    pub goal: &'a Goal<'a>,
    pub refused: &'a [(&'a str, Obstacle)],
    /// The other unbound pods of its job that ask for the same, and would be edited with it.
    pub peers: Vec<Arc<Pod>>,
    pub tries: Cell<usize>,
}

type Setting<'k> = (&'k Knob, u64);

impl Search<'_> {
    /// Smallest first; the manifest's before the cluster's.
    pub fn remedies(&self) -> Vec<Remedy> {
        let knobs = knobs::find(self.court, self.pod, self.goal.request, self.refused);
        let single = |knob| Some(vec![(knob, self.least_turn(knob, &[])?)]);
        let mut edits: Vec<Vec<Setting>> = knobs.iter().filter_map(single).collect();
        if edits.is_empty() {
            edits.extend(self.several_at_once(&knobs));
        }
        let describe = |edit: Vec<Setting>| {
            let steps: Vec<String> =
                edit.iter().map(|(knob, value)| knob.describe(self.pod, *value)).collect();
            (edit.iter().map(|(knob, value)| knob.cost(*value)).sum(), steps.join(", and "))
        };
        let mut edits: Vec<(f64, String)> = edits.into_iter().map(describe).collect();
        edits.extend(self.smaller_gang());
        edits.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.suppose(&[]);

        let of_cluster = [self.repair(), self.more_quota(), self.room_made()].into_iter().flatten();
        let of_cluster = of_cluster.map(|change| Remedy { of: "cluster", change: line(&change) });
        edits
            .iter()
            .take(MAX_EDITS)
            .map(|(_, change)| Remedy::of_pod(change))
            .chain(of_cluster)
            .collect()
    }

    /// The pod and its request after these edits, which its peers have had too.
    fn suppose(&self, settings: &[Setting]) -> Option<(Pod, Request)> {
        let edit = |pod: &Pod| {
            let mut pod = pod.clone();
            settings.iter().for_each(|(knob, value)| knob.turn(&mut pod, *value));
            let request = self.court.request(&pod).ok().filter(|request| request.concerns_us())?;
            self.court.inquiry.suppose(&pod.reference().uid, &request);
            Some((pod, request))
        };
        self.peers.iter().for_each(|peer| drop(edit(peer)));
        edit(self.pod)
    }

    fn fits(&self, settings: &[Setting]) -> bool {
        self.tries.replace(self.tries.get() + 1) < MAX_TRIES
            && self.suppose(settings).is_some_and(|(pod, request)| self.court.fits(&pod, &request))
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

    fn smaller_gang(&self) -> Option<(f64, String)> {
        let size = self.goal.party.as_ref()?.gang.members.len() as u64;
        let begun =
            self.goal.party.as_ref()?.gang.ranks.len().saturating_sub(self.peers.len() + 1) as u64;
        self.peers.iter().for_each(|peer| self.court.inquiry.suppose_gone(&peer.reference().uid));
        let more = largest_below(size - begun, |more| {
            let mut request = self.goal.request.clone();
            request.membership.size = Size::Declared((begun + more) as u32);
            self.court.inquiry.suppose(&self.pod.reference().uid, &request);
            self.court.fits(self.pod, &request)
        })?;
        let pods = begun + more;
        Some((
            (size - pods) as f64 / size as f64,
            format!("make the gang {} in place of {size}", counted(pods as usize, "pod")),
        ))
    }

    /// One node is no remedy for a gang.
    fn repair(&self) -> Option<String> {
        let inquiry = &self.court.inquiry;
        self.refused.iter().filter(|_| self.goal.party.is_none()).find_map(|(node, obstacle)| {
            let change = match obstacle {
                Obstacle::Scheduler(Hurdle::Cordoned) => {
                    let mut tolerant = self.pod.clone();
                    Knob::Taint(Taint::cordon()).turn(&mut tolerant, 0);
                    let is_offered =
                        || self.court.screen(&tolerant, self.goal.request).0.contains(node);
                    let fits = inquiry
                        .survey(&self.pod.reference().uid, self.goal, &[node])
                        .all(|verdict| verdict.is_ok());
                    return (fits && is_offered()).then(|| format!("uncordon {node}"));
                }
                Obstacle::Own(refusal) => match &refusal.reason {
                    Reason::NodeFault(code) | Reason::RdmaFault(code) | Reason::CardFault(code) => {
                        format!("repair fault {code} on {node}")
                    }
                    Reason::OutOfService(outage) => {
                        format!("return the cards on {node} that are {outage} to service")
                    }
                    Reason::Closed(_) => format!("reopen {node}; `toposched doctor` says how"),
                    _ => return None,
                },
                Obstacle::Scheduler(_) => return None,
            };
            inquiry.fits_if_repaired(self.goal, node).then_some(change)
        })
    }

    /// A quota refuses only a pod whose cards are there.
    fn more_quota(&self) -> Option<String> {
        let shortfalls = self.refused.iter().filter_map(|(_, obstacle)| match obstacle {
            Obstacle::Own(refusal) => match refusal.reason {
                Reason::Quota { needed, left, unit } => Some((needed.max(1) - left, unit)),
                _ => None,
            },
            Obstacle::Scheduler(_) => None,
        });
        let (more, unit) = shortfalls.min()?;
        Some(format!("raise the quota of namespace {} by {more} {unit}", self.pod.namespace_name()))
    }

    fn room_made(&self) -> Option<String> {
        let crowded = self.refused.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Own(refusal) if refusal.eviction_could_help));
        let crowded: HashSet<&str> =
            crowded.map(|&(node, _)| node).filter(|_| self.goal.party.is_none()).collect();
        let (node, pods) = self.court.inquiry.pods_in_the_way(
            &self.pod.reference(),
            self.goal.request,
            |node| crowded.contains(node),
        )?;
        Some(match pods.len() {
            0 => format!("wait for the pods on {node} that are being deleted"),
            count => format!(
                "let {} end on {node}: {}",
                counted(count, "pod"),
                some_of(pods.iter().map(ToString::to_string), 4)
            ),
        })
    }
}

/// The largest value from 1 up to, but not including, `limit` that `fits`, given that less fits more.
fn largest_below(limit: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut good, mut bad) = (Some(1).filter(|&least| least < limit && fits(least))?, limit);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *if fits(middle) { &mut good } else { &mut bad } = middle;
    }
    Some(good)
}
