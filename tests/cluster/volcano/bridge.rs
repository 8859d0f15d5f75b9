//! A testbed with the Volcano port and the webhook, set up from the shipped manifests.

use std::ops::{Deref, DerefMut};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use crate::harness::*;

pub const PENDING: u32 = 1;
pub const ALLOCATED_STATUS: u32 = 2;

pub struct Bridge {
    bed: Testbed,
    /// The API server, as Volcano's user.
    pub volcano: Api,
    pub verbs_url: String,
    webhook_url: String,
    authority: String,
    tls: TempDir,
}

impl Bridge {
    pub async fn start(nodes: Vec<Value>, mut setup: Setup) -> Self {
        let tls = tempfile::tempdir().unwrap();
        let authority = issue_certificate(tls.path());
        let [verbs, webhook] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let file = |name| tls.path().join(name).to_str().unwrap().to_owned();
        setup.args.extend([
            format!("--volcano-listen={verbs}"),
            format!("--webhook-listen={webhook}"),
            format!("--tls-cert={}", file("tls.crt")),
            format!("--tls-key={}", file("tls.key")),
            "--publish-capacity".into(),
        ]);
        let bed = Testbed::start(nodes, setup).await;
        bed.plane.kubectl(&[
            "apply",
            "-f",
            repository("deploy/volcano/flowschema.yaml").to_str().unwrap(),
        ]);
        let volcano = Api::connect(&bed.plane.kubeconfig_of(VOLCANO_USER)).await;
        let bridge = Self {
            bed,
            volcano,
            verbs_url: format!("http://{verbs}/volcano"),
            webhook_url: format!("https://{webhook}/admit/binding"),
            authority: authority.clone(),
            tls,
        };
        bridge.register_webhook(&authority, |_| ()).await;
        bridge
    }

    /// Replaces the certificate's files, and returns the new authority.
    pub fn rotate_certificate(&self) -> String {
        issue_certificate(self.tls.path())
    }

    /// Applies the shipped webhook with a URL for its Service, and waits until it is called.
    pub async fn register_webhook(&self, authority: &str, edit: impl FnOnce(&mut Value)) {
        let mut manifest = read_yaml("deploy/volcano/webhook.yaml").remove(1);
        // A fresh name shows when the API server has picked this version up.
        let name = format!("v{}.{}", fastrand::u32(..), text(&manifest["webhooks"][0]["name"]));
        manifest["webhooks"][0]["name"] = json!(name);
        for (at, route) in ["binding", "fallback"].into_iter().enumerate() {
            let (hook, url) =
                (&mut manifest["webhooks"][at], self.webhook_url.replace("binding", route));
            hook["clientConfig"] =
                json!({"url": url, "caBundle": BASE64_STANDARD.encode(authority)});
        }
        edit(&mut manifest["webhooks"][0]);
        let path = format!("{ADMISSION}/mutatingwebhookconfigurations");
        self.api.delete_all(&path).await;
        self.api.create(&path, &manifest).await;
        let nobody = json!({"metadata": {"name": "nobody"}});
        let answers = async || {
            self.send_binding(&nobody, "oak")
                .await
                .is_err_and(|error| error.contains(&name) && error.contains("no such pod"))
        };
        eventually("the webhook to answer", answers).await;
    }

    /// Sends new pods through admission too, and waits until they get this resource there.
    pub async fn admit_pods(&self, added: &str) {
        let (url, authority) =
            (self.webhook_url.replace("binding", "pod"), BASE64_STANDARD.encode(&self.authority));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let hook = json!({"name": "pod.toposched.io", "clientConfig": {"url": url, "caBundle": authority}, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
        let path = format!("{ADMISSION}/mutatingwebhookconfigurations");
        self.api.create(&path, &json!({"metadata": {"name": "pods"}, "webhooks": [hook]})).await;
        let (dry_run, probe) = (format!("{PODS}?dryRun=All"), member("probe", 0, whole(1)));
        eventually("admission", async || {
            self.api.create(&dry_run, &probe).await.to_string().contains(added)
        })
        .await;
    }

    /// Sends pods and the allocations of claims through the webhooks too.
    pub async fn review_claims(&self) {
        let origin = self.webhook_url.trim_end_matches("/admit/binding");
        dra::register_webhooks(&self.api, origin, &self.authority).await;
    }

    pub async fn wait_for_node_totals(&self) {
        let published = |node: &Value| {
            annotation(node, REGISTER).is_none()
                || annotation(node, "toposched.io/published-capacity").is_some()
        };
        eventually("the node totals", async || self.api.list(NODES).await.iter().all(published))
            .await;
    }

    /// Drops the requests that the proxy has seen, once those that publish the totals are over.
    pub async fn forget_requests(&self) {
        self.wait_for_node_totals().await;
        for node in self.api.list(NODES).await {
            self.wait_until_seen(&format!("{NODES}/{}", name(&node))).await;
        }
        self.let_controller_act("capacity").await;
        self.proxy.take_requests();
    }

    /// Binds as Volcano does.
    pub async fn send_binding(&self, pod: &Value, node: &str) -> Result<(), String> {
        let sent = self
            .volcano
            .send("POST", &format!("{PODS}/{}/binding", name(pod)), Some(&binding_of(pod, node)))
            .await;
        sent.map(drop).map_err(|error| error.to_string())
    }

    pub async fn verb(&self, verb: &str, body: Value) -> Value {
        post_json(&format!("{}/{verb}", self.verbs_url), &body).await
    }

    /// The reply to `allocate` or `deallocate`: empty, or an error.
    pub async fn event(&self, verb: &str, pod: &Value, node: &str, status: u32) -> String {
        let reply = self
            .verb(verb, json!({"task": {"Pod": pod, "NodeName": node, "Status": status}}))
            .await;
        reply["errorMessage"].as_str().unwrap().into()
    }

    /// The code of the reply, given the pods that Volcano has on the node.
    pub async fn predicate(&self, pod: &Value, node: &str, there: &[&str]) -> u64 {
        let tasks: Value =
            there.iter().map(|name| (format!("default/{name}"), json!({}))).collect();
        let reply = self
            .verb(
                "predicate",
                json!({"task": {"Pod": pod}, "node": {"Name": node, "Tasks": tasks}}),
            )
            .await;
        assert_eq!(reply["status"] == "", reply["code"] == 0, "{reply}");
        reply["code"].as_u64().unwrap()
    }

    pub async fn close(&self) {
        self.verb("close", json!({})).await;
    }

    pub async fn holds(&self) -> usize {
        self.extender
            .ledger()
            .await
            .iter()
            .map(|node| node["holds"].as_array().unwrap().len())
            .sum()
    }

    pub async fn finish(self) {
        self.bed.finish().await;
    }
}

impl Deref for Bridge {
    type Target = Testbed;
    fn deref(&self) -> &Testbed {
        &self.bed
    }
}

impl DerefMut for Bridge {
    fn deref_mut(&mut self) -> &mut Testbed {
        &mut self.bed
    }
}

pub fn member(gang: &str, number: usize, limits: Value) -> Value {
    pod(&format!("{gang}-{number}"), limits)
        .with("schedulerName", json!("volcano"))
        .annotated("scheduling.k8s.io/group-name", gang)
}
