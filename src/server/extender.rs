//! kube-scheduler's extender verbs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::body::{self, BadRequest, MIB, Nodes};
use super::{Routes, replies, with_request};

use crate::app::App;
use crate::engine::NormalizedScore;
use crate::k8s::objects::Pod;
use crate::ledger::ScheduleError;
use crate::model::{PodRef, Uid};

/// Room for 5,000 whole nodes of 25 KB each.
pub const MAX_BODY: usize = 128 * MIB;
const MAX_BIND_BODY: usize = MIB;

pub fn routes() -> Routes {
    vec![
        ("/filter", post(filter)),
        ("/prioritize", post(prioritize)),
        ("/bind", post(bind)),
        ("/preempt", post(preempt)),
        ("/cardless/prioritize", post(prioritize_cardless)),
    ]
}

/// With `nodeCacheCapable` the scheduler sends names; without it, whole nodes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Args<'a> {
    #[serde(alias = "pod")]
    pod: Pod,
    #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Nodes<Name<'a>>>,
    #[serde(borrow, alias = "nodes")]
    nodes: Option<NodeList<'a>>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Nodes<&'a RawValue>>,
}

struct Call<'a> {
    pod: Pod,
    names: Vec<Name<'a>>,
    /// The whole nodes, if the scheduler sent them.
    nodes: Option<Vec<&'a RawValue>>,
}

impl<'a> Call<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, BadRequest> {
        #[derive(Deserialize)]
        struct Node<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        #[derive(Deserialize)]
        struct Metadata<'a> {
            #[serde(borrow)]
            name: Name<'a>,
        }

        let Args { pod, node_names, nodes } = body::parse(bytes)?;
        let (names, nodes) = match (node_names, nodes) {
            (Some(Nodes(names)), _) => (names, None),
            (None, Some(list)) => {
                let Nodes(nodes) = list.items.unwrap_or_default();
                let name = |node: &&'a RawValue| {
                    body::parse::<Node>(node.get().as_bytes()).map(|node| node.metadata.name)
                };
                (nodes.iter().map(name).collect::<Result<_, _>>()?, Some(nodes))
            }
            (None, None) => {
                return Err(BadRequest::new("the body has neither NodeNames nor Nodes"));
            }
        };

        Ok(Self { pod, names, nodes })
    }

    fn names(&self) -> Vec<&str> {
        self.names.iter().map(|Name(name)| &**name).collect()
    }
}

async fn filter(State(app): State<Arc<App>>, body: Body) -> Result<Response, BadRequest> {
    body::answer(body, MAX_BODY, move |bytes| {
        let call = Call::parse(bytes)?;
        let names = call.names();
        let refusals = match with_request(&app, &call.pod, |pod, request| {
            app.engine.filter(pod, request, &names)
        })? {
            Ok(Some(refusals)) => refusals,
            Ok(None) => vec![None; names.len()],
            Err(ScheduleError::Refused(everywhere)) => vec![Some(everywhere); names.len()],
            Err(error) => return Ok(json!({"Error": error.to_string()}).to_string().into()),
        };
        let view = refusals.iter().all(Option::is_some).then(|| app.engine.view());
        if view.is_some() {
            app.recorder.journal.note_refusal(&call.pod.reference(), refusals.iter().flatten());
        }
        // kube-scheduler's preemption sees nothing wrong with a node that only we refuse. If it has a
        // pod of lower priority, that ends in an error, a retry at once, and a new Event each time.
        let misleads_preemption = |node: &str| {
            let holds =
                view.iter().flat_map(|view| view.ledger.node(node)).flat_map(|it| &it.holds);
            holds.into_iter().any(|hold| hold.priority < call.pod.spec.priority)
        };
        Ok(replies::filter(&names, call.nodes.as_deref(), &refusals, misleads_preemption))
    })
    .await
}

async fn prioritize(State(app): State<Arc<App>>, body: Body) -> Result<Response, BadRequest> {
    body::answer(body, MAX_BODY, move |bytes| {
        let call = Call::parse(bytes)?;
        let names = call.names();
        let scores = with_request(&app, &call.pod, |pod, request| {
            app.engine.prioritize(pod, request, &names)
        })?;
        // The reply has no place for an error. With no advice from us, bind will give the reason.
        let scores =
            scores.ok().flatten().unwrap_or_else(|| vec![NormalizedScore::Refused; names.len()]);
        Ok(replies::priorities(&names, &scores))
    })
    .await
}

/// For a second extender entry that sees every pod. Those that the first entry scores get no score.
async fn prioritize_cardless(
    State(app): State<Arc<App>>,
    body: Body,
) -> Result<Response, BadRequest> {
    body::answer(body, MAX_BODY, move |bytes| {
        let call = Call::parse(bytes)?;
        let names = call.names();
        let scores = app
            .store
            .request(&call.pod)
            .ok()
            .and_then(|request| app.engine.prioritize_without_cards(&request, &names));
        Ok(replies::priorities(&names, &scores.unwrap_or_default()))
    })
    .await
}

/// Drops the nodes where the victims that the scheduler proposes would not free the pod's cards.
async fn preempt(State(app): State<Arc<App>>, body: Body) -> Result<Response, BadRequest> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Args {
        pod: Pod,
        node_name_to_victims: Option<BTreeMap<String, Victims>>,
        node_name_to_meta_victims: Option<BTreeMap<String, Victims>>,
    }
    #[derive(Deserialize)]
    struct Victims {
        #[serde(rename = "Pods")]
        pods: Option<Vec<Victim>>,
        #[serde(rename = "NumPDBViolations", default)]
        violations: i64,
    }
    /// A UID alone, or a whole pod.
    #[derive(Deserialize)]
    struct Victim {
        #[serde(rename = "UID", alias = "uid")]
        uid: Option<Uid>,
        metadata: Option<Box<Victim>>,
    }

    body::answer(body, MAX_BODY, move |bytes| {
        let Args { pod, node_name_to_victims: whole, node_name_to_meta_victims: brief } =
            body::parse(bytes)?;
        let (mut kept, mut nodes) = (serde_json::Map::new(), Vec::new());
        for (node, Victims { pods, violations }) in whole.into_iter().chain(brief).flatten() {
            let uids: Vec<Uid> = pods
                .into_iter()
                .flatten()
                .filter_map(|victim| victim.uid.or_else(|| victim.metadata?.uid))
                .collect();
            let helps = with_request(&app, &pod, |pod, request| {
                Ok(app.engine.view().would_fit_without(pod, request, &node, &uids))
            })?;
            if matches!(helps, Ok(None | Some(true))) {
                let pods: Vec<Value> = uids.iter().map(|uid| json!({"UID": uid})).collect();
                kept.insert(node.clone(), json!({"Pods": pods, "NumPDBViolations": violations}));
            }
            nodes.push(node);
        }
        let nodes: Vec<&str> = nodes.iter().map(String::as_str).collect();
        if !app.engine.offer_preemption(&pod.reference().uid, &nodes, !kept.is_empty()) {
            kept.clear();
        }
        Ok(json!({"NodeNameToMetaVictims": kept}).to_string().into())
    })
    .await
}

async fn bind(State(app): State<Arc<App>>, body: Body) -> Result<Json<Value>, BadRequest> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Args {
        #[serde(alias = "podName")]
        pod_name: String,
        #[serde(alias = "podNamespace")]
        pod_namespace: String,
        #[serde(rename = "PodUID", alias = "podUID")]
        pod_uid: String,
        #[serde(alias = "node")]
        node: String,
    }

    let args: Args = body::parse(&body::read(body, MAX_BIND_BODY).await?)?;
    let pod = PodRef {
        namespace: args.pod_namespace.into(),
        name: args.pod_name.into(),
        uid: args.pod_uid.into(),
    };
    Ok(Json(match app.binder.bind(pod.clone(), args.node.clone()).await {
        Ok(()) => {
            tracing::info!(%pod, node = ?args.node, "bound");
            json!({})
        }
        Err(error) => {
            tracing::info!(%pod, node = ?crate::text::printable(&args.node), cause = ?error.to_string(), "not bound");
            app.recorder.journal.note(&pod, "NotBound", &format!("on {}: {error}", args.node));
            json!({"Error": error.to_string()})
        }
    }))
}
