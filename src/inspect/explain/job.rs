//! Says where a job runs or why it waits, from its name.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Explanation, Verdict, holding, refusals};
use crate::app::App;
use crate::engine::ClusterState;
use crate::inspect::without_pods;
use crate::k8s::objects::Pod;
use crate::model::{Address, NodeName};
use crate::sync::ListedPod;
use crate::text::{counted, line, some_of};
use crate::workload::JobName;

#[derive(Serialize)]
pub struct Member {
    pub name: Arc<str>,
    /// Among the pods of its gang that have cards.
    pub rank: Option<u32>,
    pub bound: bool,
    /// Where it is bound, or else where room is planned for it.
    pub node: Option<NodeName>,
    pub groups: Address,
    /// Such as `cards 0,1`.
    pub cards: Option<String>,
}

/// For a pod that has cards or waits for them.
pub fn listed_pod(app: &App, namespace: &str, name: &str) -> Option<Explanation> {
    let is_meant = |it: &Arc<ListedPod>| *it.pod.name == *name && *it.pod.namespace == *namespace;
    let listed = app.store.listed_pods().into_iter().find(is_meant)?;
    let explanation = match &listed.node {
        None => super::pod(app, &*app.store.pending_pod(&listed.pod.uid)?),
        Some(node) => {
            let held =
                app.engine.node(node).map(|info| holding(&info, &listed.pod, listed.has_started));
            let summary = format!("is bound to {node}{}", held.unwrap_or_default());
            Explanation::new(&Pod::default(), Verdict::Bound, summary)
        }
    };
    Some(Explanation {
        namespace: namespace.into(),
        name: name.into(),
        job: listed.jobs.first().cloned(),
        members: vec![member(&app.engine.view(), &listed)],
        ..explanation
    })
}

/// If some of its pods wait, this is the explanation of the first of them that does not fit.
pub fn job(app: &App, namespace: &str, name: &str) -> Option<Explanation> {
    let (view, mut pods) = (app.engine.view(), app.store.listed_pods());
    pods.retain(|it| *it.pod.namespace == *namespace && it.jobs.iter().any(|job| job.name == name));
    pods.sort_by_cached_key(|it| {
        (view.pods.gang_of(&it.pod.uid).map(|it| it.1), it.pod.name.clone())
    });
    let members: Vec<Member> = pods.iter().map(|pod| member(&view, pod)).collect();
    let own_name = pods.first().and_then(|it| it.jobs.iter().find(|job| job.name == name));
    let (JobName { kind, .. }, mut explanation) = match own_name {
        Some(job) => (job.clone(), explain_members(app, &pods, &members)),
        None => {
            let mut jobs = without_pods(app, &[]).into_iter();
            let found = jobs.find(|it| *it.namespace == *namespace && it.job.name == name)?;
            let (verdict, summary) = match found.cause {
                Some(cause) => (Verdict::HeldBack, cause),
                None => (
                    Verdict::NoCards,
                    "has no pods with cards. Unless it has finished, its Events may say why".into(),
                ),
            };
            (found.job, Explanation::new(&Pod::default(), verdict, summary))
        }
    };
    let gang = pods.first().and_then(|it| view.pods.gang_of(&it.pod.uid)).map(|(gang, _)| gang);
    if let Some(gang) = gang.filter(|gang| gang.ranks.len() < gang.members.len()) {
        let (present, size) = (gang.ranks.len(), gang.members.len());
        explanation
            .notes
            .push(format!("The gang has {present} of the {size} pods that it declares."));
    }
    let (kind, namespace, name) = (kind.into(), namespace.into(), name.into());
    Some(Explanation { kind, namespace, name, job: None, members, ..explanation })
}

fn explain_members(app: &App, pods: &[Arc<ListedPod>], members: &[Member]) -> Explanation {
    /// Each asks every node.
    const MAX_EXPLAINED: usize = 4;
    let bound: Vec<&Member> = members.iter().filter(|it| it.bound).collect();
    let mut waiting =
        Vec::from_iter(pods.iter().filter_map(|it| app.store.pending_pod(&it.pod.uid)));
    waiting.dedup_by_key(|pod| crate::inspect::asks(pod));
    let mut explained = waiting.iter().take(MAX_EXPLAINED).map(|pod| super::pod(app, pod));
    let Some(first) = explained.next() else {
        let summary = format!("has {} bound to {}", counted(bound.len(), "pod"), place(&bound));
        return Explanation::new(&Pod::default(), Verdict::Bound, summary);
    };
    let worst = match first.verdict {
        Verdict::Fits => explained.find(|it| it.verdict != Verdict::Fits).unwrap_or(first),
        _ => first,
    };
    let start = match bound.len() {
        0 => format!("has {} waiting", counted(members.len(), "pod")),
        count => format!("has {count} of its {} pods bound to {}", members.len(), place(&bound)),
    };
    Explanation {
        summary: line(&format!("{start}. Pod {} {}", worst.name, worst.summary)),
        ..worst
    }
}

/// The nodes, and the narrowest group that has them all.
fn place(members: &[&Member]) -> String {
    let nodes: BTreeSet<&NodeName> = members.iter().filter_map(|it| it.node.as_ref()).collect();
    let first = members.first().map_or(&[][..], |it| &it.groups);
    let is_shared =
        |&depth: &usize| members.iter().all(|it| it.groups.starts_with(&first[..=depth]));
    let group = (0..first.len()).rfind(is_shared).map(|depth| &first[depth]);
    let group = group.map(|it| format!(", in {} {}", it.level, it.name)).unwrap_or_default();
    format!("{}{group}", some_of(nodes, 4))
}

fn member(view: &ClusterState, ListedPod { pod, node, .. }: &ListedPod) -> Member {
    let (gang, rank) = view.pods.gang_of(&pod.uid).unzip();
    let planned = || view.ledger.planned_node(&gang.as_ref()?.name, rank?);
    let (there, hold) = view.ledger.hold_of_pod(&pod.uid).unzip();
    let place = node.as_ref().or(there).or_else(planned);
    let info = place.and_then(|node| view.ledger.node(node));
    let cards = |(info, hold): (&Arc<_>, _)| refusals::held_cards(info, hold);
    Member {
        name: pod.name.clone(),
        rank: rank.filter(|_| gang.as_ref().is_some_and(|it| it.members.len() > 1)),
        bound: node.is_some(),
        node: place.cloned(),
        groups: info.map(|info| info.to_ref().address.to_vec()).unwrap_or_default(),
        cards: info.zip(hold).and_then(cards),
    }
}
