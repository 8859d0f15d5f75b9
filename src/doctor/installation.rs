//! Whether toposched runs, is alone on its nodes, and is named by the pods that want cards.

use std::collections::BTreeMap;

use super::{Check, Context, Finding, kube_scheduler, migration, volcano, webhooks};
use crate::k8s::objects::Object;
use crate::snapshot::Program;
use crate::text::{counted, some_of};

pub fn check(context: &Context) -> Vec<Finding> {
    [own(context), hami(context)].into_iter().flatten().chain(strays(context)).collect()
}

fn own(context: &Context) -> Option<Finding> {
    let Some(first) = context.own().next() else {
        if let Some(finding) = stopped(context) {
            return Some(finding);
        }
        let (message, fix) = (
            "no pod or Deployment runs toposched, so these commands show what it would do if it ran",
            "install the chart, unless this is a trial or toposched runs elsewhere",
        );
        return Some(Check::NotInstalled.warning("Cluster", message, fix));
    };
    let has_pods = context.own().any(|own| own.kind == "Pod");
    let fix = first.describe_command();
    let down = || {
        Check::NotRunning
            .error(
                &first.title(),
                "no replica of toposched is ready, so pods with cards cannot start",
                &fix,
            )
            .grave_if(has_pods)
    };
    (!context.own().any(|own| own.pod.is_up())).then(down)
}

/// Its webhooks refuse pods and Bindings whether or not it runs.
fn stopped(context: &Context) -> Option<Finding> {
    let refusing =
        webhooks::all(context).into_iter().find(|(_, hook)| webhooks::is_served_by_chart(hook));
    let refused = "its webhooks refuse new pods with cards, or their Bindings";
    if let Some(own) = context.snapshot.stopped().find(|it| it.program == Program::Toposched) {
        let effect = if refusing.is_some() { refused } else { "it places no pods" };
        let (name, namespace) = (own.pod.name(), own.pod.namespace_name());
        let fix = format!("kubectl scale deployment {name} -n {namespace} --replicas=2");
        return Some(Check::NotRunning.error(
            &own.title(),
            &format!("toposched is scaled to zero, so {effect}"),
            &fix,
        ));
    }
    let message = format!("no pod or Deployment runs toposched, so {refused}");
    Some(Check::NotRunning.error(
        &refusing?.0,
        &message,
        "install the chart again, or delete this object",
    ))
}

/// Only a warning in a trial, and none while toposched stands by to take its place.
fn hami(context: &Context) -> Option<Finding> {
    let has_cards =
        |name: &str| context.app.engine.node(name).is_some_and(|info| info.inventory().is_some());
    let is_installed = context.own().next().is_some();
    let mut pods =
        context.running(Program::HamiScheduler).filter(|it| it.pod.status.phase == "Running");
    pods.find_map(|hami| {
        let (options, namespace) = (&context.app.options, hami.pod.namespace_name());
        // Under a name that our kube-scheduler also has, the two compete for pods on any node.
        let shares_name = kube_scheduler::profiles(context).iter().any(|it| it == hami.hami_name());
        let theirs = if shares_name { Default::default() } else { hami.hami_nodes(options) };
        let shared = context.our_nodes().filter(|node| theirs.matches(node) && has_cards(node.name()));
        let shared: Vec<&str> = shared.map(Object::name).collect();
        let message = format!(
            "hami-scheduler can also place pods on {} that toposched manages, so a card could be given out twice: {}",
            counted(shared.len(), "node"),
            some_of(&shared, 4)
        );
        let fix = match namespace == options.hami_namespace {
            true => "follow docs/migrate.md, or give each its own nodes with hami-scheduler's --node-label-selector and toposched's --node-selector".into(),
            false => format!("set hami.namespace={namespace} in the chart, so that toposched leaves those nodes alone"),
        };
        let is_planned = is_installed && migration::stands_by(context, hami);
        (!shared.is_empty() && !is_planned)
            .then(|| Check::HamiScheduler.error(&hami.title(), &message, &fix).grave_if(is_installed))
    })
}

/// Pods that wait for a scheduler which knows nothing of cards.
fn strays(context: &Context) -> Vec<Finding> {
    let ours = &context.app.options.scheduler_name;
    let mut served = kube_scheduler::profiles(context);
    served.extend(volcano::scheduler_names(context).chain([ours.clone()]));
    served.extend(context.running(Program::HamiScheduler).map(|hami| hami.hami_name().into()));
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
            "this scheduler does not call toposched, but is the scheduler of {} with cards: {}",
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
