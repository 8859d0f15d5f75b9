//! The API server, in plain JSON.

use std::path::Path;

use axum::http::Request;
use futures::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::{binding_of, config_map, eventually};

pub const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .unwrap();
        Self(config.try_into().unwrap())
    }

    /// A patch is a JSON merge patch.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> kube::Result<Value> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", kind);
        let text = self
            .0
            .request_text(
                request.body(body.map(Value::to_string).unwrap_or_default().into()).unwrap(),
            )
            .await?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, None).await.unwrap()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap()
    }

    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.send("POST", path, Some(object)).await.unwrap()
    }

    pub async fn create_all(
        &self,
        path: &str,
        objects: impl IntoIterator<Item = Value>,
    ) -> Vec<Value> {
        futures::stream::iter(objects)
            .map(async |object| self.create(path, &object).await)
            .buffered(8)
            .collect()
            .await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send("PATCH", path, Some(&patch)).await.unwrap()
    }

    pub async fn delete_all(&self, path: &str) {
        self.send("DELETE", path, Some(&json!({"gracePeriodSeconds": 0}))).await.unwrap();
    }

    pub async fn pod(&self, name: &str) -> Value {
        self.get(&format!("{PODS}/{name}")).await
    }

    pub async fn annotate_node(&self, name: &str, key: &str, value: impl Into<Value>) {
        self.patch(
            &format!("{NODES}/{name}"),
            json!({"metadata": {"annotations": {key: value.into()}}}),
        )
        .await;
    }

    pub async fn annotate_pod(&self, name: &str, key: &str, value: impl Into<Value>) {
        self.patch(
            &format!("{PODS}/{name}"),
            json!({"metadata": {"annotations": {key: value.into()}}}),
        )
        .await;
    }

    pub async fn lock(&self, node: &str) -> Option<String> {
        annotation(&self.get(&format!("{NODES}/{node}")).await, super::LOCK).map(Into::into)
    }

    /// Whether an admission policy would deny this pod's Binding. The pod need not exist.
    pub async fn denies_binding(&self, pod: &str) -> bool {
        let probe = binding_of(&json!({"metadata": {"name": pod}}), "oak");
        self.send("POST", &format!("{PODS}/{pod}/binding?dryRun=All"), Some(&probe))
            .await
            .is_err_and(|error| error.to_string().contains("ValidatingAdmissionPolicy"))
    }

    pub async fn put_config_map(&self, namespace: &str, name: &str, key: &str, text: &str) {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps");
        let map = config_map(namespace, name, key, text);
        if self.send("POST", &path, Some(&map)).await.is_err() {
            self.patch(&format!("{path}/{name}"), map).await;
        }
    }

    /// Waits for an Event about the object that has `text` in its reason or message.
    pub async fn expect_event(&self, object: &str, text: &str) {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={object}");
        let mentions =
            |event: &Value| format!("{} {}", event["reason"], event["message"]).contains(text);
        eventually(&format!("an Event on {object} with {text:?}"), async || {
            self.list(&path).await.iter().any(mentions)
        })
        .await;
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
