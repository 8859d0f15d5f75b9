//! Completes pods with cards as they are created, and turns away those that can never run.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::app::App;
use crate::device::{Amendment, HAMI_SCHEDULER, MILLICARDS, VOLCANO_SCHEDULER, WANTS_CARDS, dra};
use crate::k8s::objects::{Object, Pod};
use crate::model::{CardRequest, Request};
use crate::text::printable;
use crate::workload::containers;

const OPT_OUTS: [&str; 2] = ["toposched.io/webhook", "hami.io/webhook"];

impl App {
    /// Changes `manifest` as needed. An error is the reason to deny the pod, with its fix. A pod
    /// that is admitted may get a warning.
    pub fn admit_pod(
        &self,
        namespace: &str,
        manifest: &mut Value,
    ) -> Result<Option<String>, String> {
        let read = |manifest: &Value| {
            Pod::deserialize(manifest)
                .map_err(|error| format!("cannot read the pod: {}", printable(&error.to_string())))
        };
        let pod = read(manifest)?;
        let scheduler = &*pod.spec.scheduler_name;
        let is_unclaimed = matches!(scheduler, "" | "default-scheduler");
        let is_ours = is_unclaimed
            || [&*self.options.scheduler_name, HAMI_SCHEDULER, VOLCANO_SCHEDULER]
                .contains(&scheduler);
        if !is_ours || OPT_OUTS.iter().any(|key| pod.label(key) == Some("ignore")) {
            return Ok(None);
        }
        self.store.codecs().amend(&mut Amendment {
            pod: &pod,
            manifest,
            sparing: scheduler == VOLCANO_SCHEDULER
                || pod.node().is_some()
                || self
                    .store
                    .request(&pod)
                    .is_ok_and(|it| it.has_claims() || !self.engine.view().may_be_confined(&it)),
        })?;
        let request =
            self.store.request(&read(manifest)?).map_err(|refusal| refusal.reason.to_string())?;
        let has_claims = pod.node().is_none() && self.store.dra.read().may_want_cards(&pod);
        if has_claims {
            let mut amendment = Amendment { pod: &pod, manifest, sparing: true };
            amendment.set_amount(pod.spec.init_containers.len(), dra::MARKER, 0);
        } else if !request.concerns_us() {
            return Ok(None);
        }
        if let Some(node) = pod.node() {
            return self.check_pinned(&request, node).map(|()| None);
        }
        // Where the plugin confines containers, a privileged one would see every card.
        let privileged =
            containers(&pod).find(|(_, container)| container.security_context.privileged);
        if let Some((_, container)) =
            privileged.filter(|_| self.engine.view().is_always_confined(&request))
        {
            return Err(format!(
                "container {} is privileged, and would see every card; remove `privileged`",
                printable(&container.name)
            ));
        }
        let warning = self.engine.view().could_ever_run(namespace, &request)?;
        if self.options.annotates_volcano_pods && scheduler == VOLCANO_SCHEDULER {
            json_patch::merge(
                manifest,
                &json!({"metadata": {"annotations": {WANTS_CARDS: "true"}}}),
            );
        }
        if self.options.millicards && scheduler == VOLCANO_SCHEDULER {
            let mut amendment = Amendment { pod: &pod, manifest, sparing: true };
            for (position, amount) in self.engine.view().millicards(&request) {
                amendment.set_amount(position, MILLICARDS, amount);
            }
        }
        if is_unclaimed {
            json_patch::merge(
                manifest,
                &json!({"spec": {"schedulerName": self.options.scheduler_name}}),
            );
        }
        Ok(warning)
    }

    /// A pod that names its node is never scheduled, so it can have only cards that the kubelet picks.
    fn check_pinned(&self, request: &Request, node: &str) -> Result<(), String> {
        let needs_us = match self.engine.node(node) {
            Some(info) => request.cards.iter().any(|it| info.serves(it) && it.needs_hand_over()),
            None => {
                !request.cards.is_empty() && request.cards.iter().all(CardRequest::needs_hand_over)
            }
        };
        match needs_us {
            true => Err("a pod with nodeName skips the scheduler, and would get no cards; use a nodeSelector on kubernetes.io/hostname".into()),
            false => Ok(()),
        }
    }
}
