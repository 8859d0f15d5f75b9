//! The room that is kept for pods that cannot use it yet, and the moves that are under way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::usage::{add, cards_of_hold};
use crate::app::App;
use crate::engine::ClusterState;
use crate::ledger::{Hold, Purpose, Stage};
use crate::model::NodeName;
use crate::workload::JobName;

#[derive(Serialize)]
pub struct HeldRoom {
    namespace: Arc<str>,
    /// The gang or the pod that it is for.
    #[serde(flatten)]
    job: JobName,
    cards: f64,
    nodes: BTreeSet<NodeName>,
    why: String,
}

pub fn held_room(app: &App, view: &ClusterState) -> Vec<HeldRoom> {
    let mut rooms = BTreeMap::<_, (f64, BTreeSet<NodeName>)>::new();
    for info in view.ledger.nodes().filter(|info| info.has_tentative_holds) {
        for (hold, why) in info.holds.iter().filter_map(|hold| Some((hold, why(hold)?))) {
            let key = (hold.pod.namespace.clone(), holder(app, view, hold), why);
            let (cards, nodes) = rooms.entry(key).or_default();
            add(cards, cards_of_hold(info, hold));
            nodes.insert(info.name.clone());
        }
    }
    let room =
        |((namespace, job, why), (cards, nodes))| HeldRoom { namespace, job, cards, nodes, why };
    rooms.into_iter().map(room).collect()
}

fn why(hold: &Hold) -> Option<String> {
    let text = match &hold.stage {
        Stage::Planned { hard: true } => {
            "The gang is planned, and some of its pods have yet to be scheduled."
        }
        Stage::Nominated(nomination) => match nomination.purpose {
            Purpose::Eviction => "Other pods are being evicted or moved to make this room.",
            Purpose::Starvation { .. } => {
                "Each card is kept for this job once the pods on it have ended."
            }
            Purpose::Retry => "Volcano is about to bind this pod again.",
            Purpose::Restart => "The gang is restarting, and its new pods will get these cards.",
            Purpose::Replacement => {
                let (from, _) = nomination.move_history.last()?;
                return Some(format!(
                    "The pod is moving from {from}, and its replacement will get these cards."
                ));
            }
        },
        _ => return None,
    };
    Some(text.into())
}

fn holder(app: &App, view: &ClusterState, hold: &Hold) -> JobName {
    let of_gang = || {
        let gang = view.pods.groups.gang(hold.choice.as_ref()?.request.membership.job.as_ref()?)?;
        let mut pods = gang.members.iter().filter_map(|member| member.pod.as_ref());
        pods.find_map(|uid| app.store.listed.get(uid)?.jobs.first().cloned())
    };
    let name = hold.pod.name.split('#').next().unwrap_or_default();
    of_gang().unwrap_or_else(|| JobName { kind: "Pod".into(), name: name.into() })
}
