//! Tells running pods that their cards have failed, and evicts those that asked for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Cluster;
use super::api::ApiError;
use crate::model::{PodRef, Request, Uid};
use crate::objects::{Object, Pod};
use crate::telemetry::TELEMETRY;

const WISH: &str = "fault-scheduling";
const ROUND: Duration = Duration::from_secs(1);
/// A fault must last this long to evict, which also lets a wave of them be seen as one.
const SETTLE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Pods, or whole gangs, in a minute.
const MAX_RECOVERIES: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// With faults on more than this many nodes and a fifth of all, the reports are more likely wrong
/// than the hardware, and evicted pods would have nowhere to go.
const FEW_NODES: usize = 2;

#[derive(Default)]
struct Recovery {
    cases: HashMap<Uid, Case>,
    /// When the latest evictions were made.
    recent: VecDeque<Instant>,
}

#[derive(Default)]
struct Case {
    /// The code that the pod has been told of.
    told: Option<Arc<str>>,
    /// `None` before the first look.
    next_look: Option<Instant>,
    /// Who has yet to go, once that is decided. Their replacements are not among them.
    doomed: Option<Vec<PodRef>>,
}

impl Cluster {
    pub(super) async fn keep_recovering(self: &Arc<Self>) {
        let mut recovery = Recovery::default();
        loop {
            sleep(ROUND).await;
            if self.is_ready() {
                self.recover(&mut recovery).await;
            }
        }
    }

    async fn recover(self: &Arc<Self>, Recovery { cases, recent }: &mut Recovery) {
        let stricken = self.engine.stricken();
        let (faulty, all) = stricken.nodes;
        let halted = faulty > FEW_NODES && faulty * 5 > all;
        TELEMETRY.recovery_halted.set(halted.into());
        let mut earlier = std::mem::take(cases);
        for (pod, node) in stricken.pods {
            let mut case = earlier.remove(&pod.uid).unwrap_or_default();
            recent.retain(|at| at.elapsed() < MINUTE);
            if case.next_look.is_none_or(|at| at <= Instant::now()) {
                // What has begun is counted already.
                let has_begun = case.doomed.is_some();
                let may_evict = !halted && (has_begun || recent.len() < MAX_RECOVERIES);
                if let Err(error) = self.look_at(&pod, &node, &mut case, may_evict).await {
                    tracing::warn!(%pod, error = ?error.to_string(), "cannot recover from a fault yet");
                }
                recent.extend((case.doomed.is_some() && !has_begun).then(Instant::now));
            }
            cases.insert(pod.uid, case);
        }
    }

    async fn look_at(
        self: &Arc<Self>,
        pod: &PodRef,
        node: &str,
        case: &mut Case,
        may_evict: bool,
    ) -> Result<(), ApiError> {
        case.next_look = Some(Instant::now() + RETRY_AFTER);
        let Some(found) = self.staying(pod).await? else { return Ok(()) };
        let Ok(request) = self.request(&found) else { return Ok(()) };
        let Some((code, policy_evicts)) = self.engine.fault_of(pod, &request, node) else {
            return Ok(());
        };
        if case.told.replace(code.clone()).as_ref() != Some(&code) {
            self.tell_about_pod(
                pod,
                true,
                "CardFault",
                format!("its cards on {node} are isolated by fault {code}"),
            );
            case.next_look = Some(Instant::now() + SETTLE);
            return Ok(());
        }
        if !opted_in(&found, policy_evicts) {
            case.next_look = Some(Instant::now() + MINUTE);
            return Ok(());
        }
        if !may_evict || !self.api.still_leads().await? {
            return Ok(());
        }
        let doomed = case.doomed.get_or_insert_with(|| match goes_alone(&found, &request) {
            true => vec![pod.clone()],
            false => self.engine.gang_around(pod, &request),
        });
        // The stricken pod goes last: while it stays, what a budget has held up is tried again.
        while let Some(member) = doomed.last() {
            if let Some(found) =
                self.staying(member).await?.filter(|found| opted_in(found, policy_evicts))
            {
                self.evict(member, found.label(WISH) == Some("force"), "fault").await?;
                self.tell_about_pod(
                    member,
                    true,
                    "EvictedForFault",
                    format!("fault {code} isolates the cards of pod {pod} on {node}"),
                );
            }
            doomed.pop();
        }
        Ok(())
    }

    /// The pod with its job's labels, unless it is gone or going.
    async fn staying(&self, pod: &PodRef) -> Result<Option<Pod>, ApiError> {
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        let found = found.filter(|found| found.reference() == *pod && !found.is_leaving());
        Ok(found.map(|found| self.with_inherited_labels(&found).into_owned()))
    }
}

fn opted_in(pod: &Pod, policy_evicts: bool) -> bool {
    let has_controller =
        pod.metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true));
    pod.label(WISH)
        .map_or(policy_evicts && has_controller, |wish| matches!(wish, "grace" | "force"))
}

fn goes_alone(pod: &Pod, request: &Request) -> bool {
    request.membership.loose || pod.label("pod-rescheduling") == Some("on")
}
