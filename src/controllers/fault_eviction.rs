//! Tells running pods that their cards have failed, and evicts those that asked for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Controller, evict};
use crate::app::App;
use crate::engine::Engine;
use crate::k8s::api::Eviction;
use crate::k8s::objects::{Object, Pod};
use crate::k8s::{Api, ApiError, Recorder};
use crate::model::{PodRef, Request, Uid};
use crate::sync::Store;
use crate::telemetry::TELEMETRY;

const FAULT_SCHEDULING: &str = "fault-scheduling";
/// A fault must last this long to evict, which also lets a wave of them be seen as one.
const SETTLE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Pods, or whole gangs, in a minute.
const MAX_RECOVERIES: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// With faults on more than this many nodes and a fifth of all, the reports are more likely wrong
/// than the hardware, and evicted pods would have nowhere to go.
const FEW_NODES: usize = 2;

pub struct FaultEviction {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    cases: HashMap<Uid, Case>,
    /// When the latest evictions were made.
    recent: VecDeque<Instant>,
}

/// How far we have come with one pod on faulty cards.
#[derive(Default)]
struct Case {
    /// The code that the pod has been told of.
    told: Option<Arc<str>>,
    /// `None` before the first look.
    next_look: Option<Instant>,
    /// The pods that have yet to go, once that is decided. Their replacements are not among them.
    victims: Option<Vec<PodRef>>,
}

impl Controller for FaultEviction {
    const NAME: &str = "fault-eviction";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn reconcile(&mut self) {
        let found = self.engine.view().faulty_pods();
        let (faulty, all) = found.nodes;
        let halted = faulty > FEW_NODES && faulty * 5 > all;
        TELEMETRY.recovery_halted.set(halted.into());
        let mut earlier = std::mem::take(&mut self.cases);
        for (pod, node) in found.pods {
            let mut case = earlier.remove(&pod.uid).unwrap_or_default();
            self.recent.retain(|at| at.elapsed() < MINUTE);
            if case.next_look.is_none_or(|at| at <= Instant::now()) {
                // What has begun is counted already.
                let has_begun = case.victims.is_some();
                let may_evict = !halted && (has_begun || self.recent.len() < MAX_RECOVERIES);
                if let Err(error) = self.look_at(&pod, &node, &mut case, may_evict).await {
                    tracing::warn!(%pod, error = ?error.to_string(), "cannot recover from a fault yet");
                }
                self.recent.extend((case.victims.is_some() && !has_begun).then(Instant::now));
            }
            self.cases.insert(pod.uid, case);
        }
    }
}

impl FaultEviction {
    pub fn new(app: &App) -> Self {
        let App { api, engine, store, recorder, .. } = app.clone();
        Self { api, engine, store, recorder, cases: HashMap::new(), recent: VecDeque::new() }
    }

    async fn look_at(
        &self,
        pod: &PodRef,
        node: &str,
        case: &mut Case,
        may_evict: bool,
    ) -> Result<(), ApiError> {
        case.next_look = Some(Instant::now() + RETRY_AFTER);
        let Some(found) = self.staying(pod).await? else { return Ok(()) };
        let Ok(request) = self.store.request(&found) else { return Ok(()) };
        let Some((code, policy_evicts)) = self.engine.view().fault_of(pod, &request) else {
            return Ok(());
        };
        if case.told.replace(code.clone()).as_ref() != Some(&code) {
            self.recorder.warn_pod(
                pod,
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
        let victims = case.victims.get_or_insert_with(|| match goes_alone(&found, &request) {
            true => vec![pod.clone()],
            false => self.engine.view().gang_around(pod),
        });
        // The pod on the faulty cards goes last: while it stays, what a budget has held up is tried again.
        while let Some(member) = victims.last() {
            if let Some(found) =
                self.staying(member).await?.filter(|found| opted_in(found, policy_evicts))
            {
                evict(
                    &*self.api,
                    &self.engine,
                    member,
                    if found.label(FAULT_SCHEDULING) == Some("force") {
                        Eviction::AtOnce
                    } else {
                        Eviction::Graceful
                    },
                    "fault",
                )
                .await?;
                self.recorder.warn_pod(
                    member,
                    "EvictedForFault",
                    format!("fault {code} isolates the cards of pod {pod} on {node}"),
                );
            }
            victims.pop();
        }
        Ok(())
    }

    /// The pod with its job's labels, unless it is gone or going.
    async fn staying(&self, pod: &PodRef) -> Result<Option<Pod>, ApiError> {
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        let found = found.filter(|found| found.reference() == *pod && !found.is_leaving());
        Ok(found.map(|found| self.store.with_inherited_labels(&found).into_owned()))
    }
}

fn opted_in(pod: &Pod, policy_evicts: bool) -> bool {
    let has_controller = pod.controller().is_some();
    pod.label(FAULT_SCHEDULING)
        .map_or(policy_evicts && has_controller, |mode| matches!(mode, "grace" | "force"))
}

fn goes_alone(pod: &Pod, request: &Request) -> bool {
    request.membership.loose || pod.label("pod-rescheduling") == Some("on")
}
