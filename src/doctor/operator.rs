//! What Ascend's NPU Operator says of its components.

use super::{Check, Context, Finding, each, text};
use crate::k8s::objects::Object;
use crate::snapshot::NPU_POLICIES;

pub fn check(context: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    for policy in context.snapshot.objects(NPU_POLICIES) {
        let (status, object) =
            (&policy.data["status"], format!("NPUClusterPolicy {}", policy.name()));
        let words = |state: &serde_json::Value| {
            format!("{} {}", text(&state["reason"]), text(&state["message"])).trim().to_owned()
        };
        let mut complaints = Vec::new();
        for component in each(&status["componentStatuses"]) {
            let (name, state) = (
                text(&component["name"]).rsplit('/').next().unwrap_or_default(),
                &component["state"],
            );
            let phase = state.as_str().unwrap_or(text(&state["type"])).to_lowercase();
            if !["running", "unmanaged", "ready"].contains(&&*phase) {
                complaints.push(format!("its component {name} is {phase}: {}", words(state)));
            }
        }
        if complaints.is_empty() && status["phase"] == "NotReady" {
            let error = each(&status["conditions"]).find(|condition| condition["type"] == "Error");
            complaints.push(format!("it is not ready: {}", error.map(words).unwrap_or_default()));
        }
        let fix = "read the log of that component's pods, or of the operator";
        findings.extend(complaints.iter().map(|message| {
            Check::OperatorComponent.error(&object, message.trim_end_matches([':', ' ']), fix)
        }));
    }
    findings
}
