//! Which step of docs/migrate.md a cluster has reached.

use serde::Serialize;

use super::{Context, webhooks};
use crate::device::hardware::unserved_vendor;
use crate::k8s::objects::Object;
use crate::snapshot::{Installed, Program, WEBHOOKS};

const UPGRADE: &str = "helm upgrade toposched deploy --reuse-values --wait";

#[derive(Serialize)]
pub struct Migration {
    /// How many of the three steps are done.
    pub step: u8,
    pub state: String,
    pub next: String,
}

/// `None` if there is no trace of hami-scheduler, or the two share the cluster under different names.
pub(super) fn progress(context: &Context) -> Option<Migration> {
    let stopped = context.snapshot.stopped().find(|it| it.program == Program::HamiScheduler);
    let running = context.running(Program::HamiScheduler).next();
    let hami = running.or(stopped.as_ref())?;
    let (name, namespace) = (hami.hami_name(), hami.pod.namespace_name());
    let at = |step, state: &str, next: String| Some(Migration { step, state: state.into(), next });
    let offered = context.snapshot.nodes.iter().flat_map(|node| node.status.allocatable.keys());
    let is_unserved =
        |it: &&String| unserved_vendor(it).is_some() && !context.app.store.codecs().serves(it);
    if let Some(resource) = running.and_then(|_| offered.into_iter().find(is_unserved)) {
        let state =
            format!("hami-scheduler places the pods that request {resource}, and toposched cannot");
        return at(
            0,
            &state,
            "do not give toposched the scheduler name of hami-scheduler; run the two side by side, each on its own nodes"
                .into(),
        );
    }
    let Some(own) = context.own().next() else {
        running?;
        let config = &context.app.options.hami_config;
        let settings = format!(
            "scheduler.name={name},admission.enabled=false,hami.namespace={namespace},hami.config={config}"
        );
        return at(
            0,
            "hami-scheduler places the pods",
            format!("install the chart with --set {settings}"),
        );
    };
    let upgrade = format!("{UPGRADE} -n {} --set", own.pod.namespace_name());
    let admits = webhooks::find(context, "/admit/pod").is_some();
    let theirs = hami.hami_nodes(&context.app.options);
    let is_side_by_side =
        running.is_some() && !context.our_nodes().any(|node| theirs.matches(node));
    if is_side_by_side || context.snapshot.unread.contains(WEBHOOKS) {
        None
    } else if running.is_some() && !stands_by(context, hami) {
        let next = format!(
            "to move all nodes, run {upgrade} scheduler.name={name},hami.namespace={namespace},managedNodes="
        );
        at(0, "toposched is installed, but not ready to stand in for hami-scheduler", next)
    } else if !context.own().any(|own| own.pod.is_up()) {
        at(
            0,
            "toposched is installed, and has no ready replica",
            format!("run {}", own.describe_command()),
        )
    } else if !admits {
        at(
            1,
            "toposched is installed, and its admission is off",
            format!("run {upgrade} admission.enabled=true"),
        )
    } else if let Some(running) = running {
        let next = match running.kind {
            "Deployment" => format!(
                "run kubectl scale deployment {} -n {namespace} --replicas=0",
                hami.pod.name()
            ),
            _ if stopped.is_some() => {
                format!("wait until the pod {} is gone", hami.pod.full_name())
            }
            _ => "stop hami-scheduler".into(),
        };
        at(2, "toposched stands by while hami-scheduler places the pods", next)
    } else {
        let back =
            format!("kubectl scale deployment {} -n {namespace} --replicas=1", hami.pod.name());
        at(3, "toposched places the pods", format!("nothing is left to do; to go back, run {back}"))
    }
}

/// Whether toposched sees this hami-scheduler, and will serve its pods when it stops.
pub(super) fn stands_by(context: &Context, hami: &Installed) -> bool {
    let options = &context.app.options;
    options.scheduler_name == hami.hami_name()
        && options.hami_namespace == hami.pod.namespace_name()
}
