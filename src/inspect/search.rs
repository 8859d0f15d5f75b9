//! Finds nodes, jobs, pods and namespaces by a part of their name.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::jobs::{self, Jobs};
use super::node::cards_of;
use crate::app::App;
use crate::ledger::NodeInfo;
use crate::model::NodeName;
use crate::sync::ListedPod;

#[derive(Serialize)]
pub struct Found {
    /// By their name, their model or one of their groups.
    nodes: BTreeSet<NodeName>,
    jobs: Jobs,
    /// Each as a job of its own.
    pods: Jobs,
    namespaces: BTreeSet<Arc<str>>,
}

/// `leaf1` finds `leaf10` only if it finds nothing else.
pub fn search(app: &App, text: &str) -> Found {
    let (text, pods) = (text.trim().to_lowercase(), app.store.listed_pods());
    let ends_in_number = text.ends_with(|c: char| c.is_ascii_digit());
    let with_whole_number = |name: &str| {
        let goes_on = |at: usize| name[at + text.len()..].starts_with(|c: char| c.is_ascii_digit());
        name.match_indices(&text).any(|(at, _)| !(ends_in_number && goes_on(at)))
    };
    let found = find(app, &pods, &|name| with_whole_number(&name.to_lowercase()));
    match ends_in_number
        && found.nodes.len() + found.jobs.total + found.pods.total + found.namespaces.len() == 0
    {
        true => find(app, &pods, &|name| name.to_lowercase().contains(&text)),
        false => found,
    }
}

fn find(app: &App, pods: &[Arc<ListedPod>], matches: &dyn Fn(&str) -> bool) -> Found {
    // A text that matches the namespace alone has found the namespace, and not all that is in it.
    let is_named = |namespace: &str, name: &str| {
        matches(name) || (matches(&format!("{namespace}/{name}")) && !matches(namespace))
    };
    let job =
        |it: &ListedPod| it.jobs.iter().find(|job| is_named(&it.pod.namespace, &job.name)).cloned();
    let pod = |it: &ListedPod| is_named(&it.pod.namespace, &it.pod.name).then(|| jobs::alone(it));
    let is_found = |info: &&NodeInfo| {
        let mut groups = info.to_ref().address.iter();
        matches(&info.name)
            || cards_of(info).first().is_some_and(|card| matches(&card.model))
            || groups.any(|group| matches(&format!("{} {}", group.level, group.name)))
    };
    let (view, namespaces) = (app.engine.view(), pods.iter().map(|it| &it.pod.namespace));
    let nodes = view.ledger.nodes().filter(|info| super::summary::is_listed(info)).filter(is_found);
    Found {
        nodes: nodes.map(|info| info.name.clone()).collect(),
        jobs: jobs::list(app, pods, job, |it| is_named(&it.namespace, &it.job.name)),
        pods: jobs::list(app, pods, pod, |_| false),
        namespaces: BTreeSet::from_iter(namespaces)
            .into_iter()
            .filter(|it| matches(it))
            .cloned()
            .collect(),
    }
}
