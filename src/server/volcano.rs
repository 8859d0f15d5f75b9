//! The verbs of Volcano's extender plugin. Its Bindings arrive through the webhook.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::body::{self, BadRequest, MIB, Nodes};
use super::{Routes, with_request};

use crate::app::App;
use crate::device::WANTS_CARDS;
use crate::k8s::objects::{Object, Pod};
use crate::ledger::ScheduleError;
use crate::model::PodRef;

/// Prioritize carries every pod of every node that fits.
pub const MAX_PRIORITIZE_BODY: usize = 1024 * MIB;
const MAX_BODY: usize = 64 * MIB;

/// Volcano's own plugins add up to about 1,200.
const SCORE_WEIGHT: u32 = 10_000;

const STATUS_PENDING: u32 = 1;
const STATUS_ALLOCATED: u32 = 2;

const CODE_ERROR: u8 = 1;
/// The only code that keeps the node as a candidate for preemption.
const CODE_UNSCHEDULABLE: u8 = 2;
const CODE_UNRESOLVABLE: u8 = 3;

pub fn routes() -> Routes {
    vec![
        ("/volcano/predicate", verb(MAX_BODY, predicate)),
        ("/volcano/prioritize", verb(MAX_PRIORITIZE_BODY, prioritize)),
        ("/volcano/allocate", verb(MAX_BODY, allocate)),
        ("/volcano/deallocate", verb(MAX_BODY, deallocate)),
        ("/volcano/close", verb(MIB, close)),
    ]
}

fn verb(
    limit: usize,
    answer: fn(&App, &[u8]) -> Result<Value, BadRequest>,
) -> MethodRouter<Arc<App>> {
    post(async move |State(app): State<Arc<App>>, body: Body| -> Result<Response, BadRequest> {
        body::answer(body, limit, move |bytes| Ok(answer(&app, bytes)?.to_string().into())).await
    })
}

/// All that is not named here is skipped without being stored.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    pod: Pod,
    /// The pod's own `nodeName` may be left over from a discarded trial.
    #[serde(default)]
    node_name: String,
    #[serde(default)]
    status: u32,
}

#[derive(Deserialize)]
struct TaskEvent {
    task: Task,
}

fn predicate(app: &App, bytes: &[u8]) -> Result<Value, BadRequest> {
    #[derive(Deserialize)]
    struct Args {
        task: Task,
        node: Node,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Node {
        name: String,
        /// By `namespace/name`, with this round's trials and the Bindings under way.
        tasks: Option<HashMap<String, IgnoredAny>>,
    }

    let Args { task, node } = body::parse(bytes)?;
    if let Some(tasks) = &node.tasks {
        let is_there =
            |pod: &PodRef| tasks.contains_key(&format!("{}/{}", pod.namespace, pod.name));
        app.engine.settle_trials(&node.name, is_there);
    }
    // Volcano's Binding will carry the annotations of this very copy of the pod.
    if app.options.annotates_volcano_pods
        && task.pod.annotation(WANTS_CARDS).is_none()
        && with_request(app, &task.pod, |_, _| Ok(()))?.is_ok_and(|it| it.is_some())
    {
        let status = format!("toposched has yet to give the pod the annotation {WANTS_CARDS}");
        return Ok(json!({"status": status, "code": CODE_ERROR}));
    }
    let verdict = with_request(app, &task.pod, |pod, request| {
        app.engine.check_trial(pod, request, &node.name)
    })?;
    let note =
        |refusal| app.recorder.journal.note_answer(task.pod.reference(), &node.name, refusal);
    match &verdict {
        Ok(Some(())) => note(None),
        Err(ScheduleError::Refused(refusal)) => note(Some(&refusal.reason)),
        _ => {}
    }
    let code = match &verdict {
        Ok(_) => 0,
        Err(ScheduleError::Refused(refusal)) if refusal.eviction_could_help => CODE_UNSCHEDULABLE,
        Err(ScheduleError::Refused(_)) => CODE_UNRESOLVABLE,
        Err(_) => CODE_ERROR,
    };
    let status = match verdict {
        Err(ScheduleError::Refused(refusal)) => refusal.after_count(),
        other => message(other),
    };
    Ok(json!({"status": status, "code": code}))
}

fn prioritize(app: &App, bytes: &[u8]) -> Result<Value, BadRequest> {
    #[derive(Deserialize)]
    struct Args {
        task: Task,
        nodes: Option<Nodes<Node>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Node {
        name: String,
    }

    let Args { task, nodes } = body::parse(bytes)?;
    let names: Vec<&str> =
        nodes.iter().flat_map(|nodes| &nodes.0).map(|node| &*node.name).collect();

    let outcome = with_request(app, &task.pod, |pod, request| {
        app.engine.prioritize_trials(pod, request, &names)
    })?;
    let scores: Map<String, Value> = (names.iter().zip(outcome.iter().flatten().flatten()))
        .map(|(&name, score)| (name.to_owned(), (u32::from(score.points()) * SCORE_WEIGHT).into()))
        .collect();
    Ok(json!({"nodeScore": scores, "errorMessage": message(outcome)}))
}

/// Also called for pipelined tasks and for evictions undone, neither of which takes cards.
fn allocate(app: &App, bytes: &[u8]) -> Result<Value, BadRequest> {
    let TaskEvent { task } = body::parse(bytes)?;
    let outcome = match task.status {
        STATUS_ALLOCATED => with_request(app, &task.pod, |pod, request| {
            app.engine.start_trial(pod, request, &task.node_name)
        })?,
        _ => Ok(None),
    };
    Ok(json!({"errorMessage": message(outcome)}))
}

/// Also called for a victim of eviction, which keeps its cards until it is gone.
fn deallocate(app: &App, bytes: &[u8]) -> Result<Value, BadRequest> {
    let TaskEvent { task } = body::parse(bytes)?;
    if task.status == STATUS_PENDING {
        app.engine.discard_trial(&task.pod.reference().uid);
    }
    Ok(json!({"errorMessage": ""}))
}

fn close(app: &App, _: &[u8]) -> Result<Value, BadRequest> {
    app.engine.end_round();
    app.recorder.journal.note_round();
    Ok(json!({}))
}

/// A reply that every verb takes for an error.
pub fn failure(status: StatusCode) -> Value {
    let why = match status {
        StatusCode::FORBIDDEN => {
            "toposched does not accept the secret in Volcano's extender.urlPrefix".into()
        }
        _ => format!("toposched cannot answer Volcano's call: {status}"),
    };
    json!({"status": why, "code": CODE_ERROR, "errorMessage": why})
}

/// Empty for success.
fn message<T>(outcome: Result<T, ScheduleError>) -> String {
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}
