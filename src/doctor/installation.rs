//! Whether toposched runs, is alone on its nodes, and is named by the pods that want cards.

use std::collections::BTreeMap;

use super::{Check, Context, Finding, kube_scheduler, volcano};
use crate::device::HAMI_SCHEDULER;
use crate::k8s::objects::{LabelSelector, Object};
use crate::snapshot::Program;
use crate::text::{counted, some_of};

pub fn check(context: &Context) -> Vec<Finding> {
    [own(context), hami(context)].into_iter().flatten().chain(strays(context)).collect()
}

fn own(context: &Context) -> Option<Finding> {
    let Some(first) = context.own().next() else {
        let (message, fix) = (
            "no pod or Deployment runs toposched, so verdicts say what it would do",
            "install the chart, unless this is a trial or toposched runs elsewhere",
        );
        return Some(Check::NotInstalled.warning("Cluster", message, fix));
    };
    let has_pods = context.own().any(|own| own.kind == "Pod");
    let fix = first.describe_command();
    let down = || {
        Check::NotRunning
            .error(&first.title(), "no replica of toposched is ready", &fix)
            .grave_if(has_pods)
    };
    (!context.own().any(|own| own.pod.is_up())).then(down)
}

/// Only a warning in a trial, where nothing else places pods yet.
fn hami(context: &Context) -> Option<Finding> {
    let has_cards =
        |name: &str| context.app.engine.node(name).is_some_and(|info| info.inventory().is_some());
    context.running(Program::HamiScheduler).filter(|hami| hami.pod.status.phase == "Running").find_map(|hami| {
        let theirs: LabelSelector = hami.flag("node-label-selector").unwrap_or_default().parse().unwrap_or_default();
        let shared: Vec<&str> = context.our_nodes().filter(|node| theirs.matches(node) && has_cards(node.name())).map(Object::name).collect();
        let message = format!("hami-scheduler can place pods on {} of toposched's, and never checks again when it binds: {}", counted(shared.len(), "node"), some_of(&shared, 4));
        let fix = "scale it to zero, or part the nodes with its --node-label-selector and our --node-selector";
        (!shared.is_empty()).then(|| Check::HamiScheduler.error(&hami.title(), &message, fix).grave_if(context.own().next().is_some()))
    })
}

/// Pods that wait for a scheduler which knows nothing of cards.
fn strays(context: &Context) -> Vec<Finding> {
    let ours = &context.app.options.scheduler_name;
    let mut served = kube_scheduler::profiles(context);
    served.extend(volcano::scheduler_names(context).chain([ours.clone()]));
    served.extend(
        context
            .running(Program::HamiScheduler)
            .map(|hami| hami.flag("scheduler-name").unwrap_or(HAMI_SCHEDULER).into()),
    );
    let mut by_scheduler = BTreeMap::<_, Vec<_>>::new();
    for pod in context
        .app
        .store
        .pending_pods()
        .iter()
        .filter(|pod| !served.contains(&pod.spec.scheduler_name))
    {
        by_scheduler.entry(pod.spec.scheduler_name.clone()).or_default().push(pod.full_name());
    }
    let describe = |(scheduler, mut pods): (String, Vec<String>)| {
        pods.sort();
        let message = format!(
            "it does not call toposched, yet is named by {} with cards: {}",
            counted(pods.len(), "pod"),
            some_of(&pods, 4)
        );
        Check::OtherScheduler.warning(
            &format!("Scheduler {scheduler}"),
            &message,
            &format!("create them again with schedulerName: {ours}, or turn admission on"),
        )
    };
    by_scheduler.into_iter().filter(|_| context.own().next().is_some()).map(describe).collect()
}
