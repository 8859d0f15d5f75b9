//! One test's cluster: a control plane, toposched and the stand-in kubelet.

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::kubelet::{Kubelet, containers, device_request, mount_key};
use super::process::Process;
use super::proxy::Proxy;
use super::{
    ADMISSION, ALLOCATED, Api, Extender, LOCK, NODES, PATIENCE, PODS, annotation, checker,
    eventually, name,
};

#[derive(Default)]
pub struct Setup {
    /// Added to `toposched serve`.
    pub args: Vec<String>,
    /// Puts a [`Proxy`] in front of the API server.
    pub proxied: bool,
}

impl Setup {
    pub fn proxied() -> Self {
        Self { proxied: true, ..Self::default() }
    }

    pub fn args(args: &[&str]) -> Self {
        Self { args: args.iter().map(|&arg| arg.into()).collect(), ..Self::default() }
    }
}

pub struct Testbed {
    pub api: Api,
    pub extender: Extender,
    pub kubelet: Kubelet,
    pub proxy: Proxy,
    /// Schedulers and controllers.
    pub programs: Vec<Process>,
    pub plane: ControlPlane,
}

impl Testbed {
    pub async fn start(nodes: Vec<Value>, setup: Setup) -> Self {
        Self::start_on(ControlPlane::lease().await, nodes, setup).await
    }

    pub async fn start_on(plane: ControlPlane, nodes: Vec<Value>, setup: Setup) -> Self {
        let api = plane.api().await;
        api.create_all(NODES, nodes).await;
        let proxy = Proxy::start(
            Api::connect(&plane.kubeconfig("proxy", &plane.extender_token, None)).await,
        )
        .await;
        let kubeconfig = plane.kubeconfig(
            "extender",
            &plane.extender_token,
            setup.proxied.then_some(&proxy.url),
        );
        let mut command = vec!["serve", "--kubeconfig", kubeconfig.to_str().unwrap()];
        command.extend(setup.args.iter().map(String::as_str));
        let extender = Extender::start(plane.path(), &command).await;
        Self {
            kubelet: Kubelet::start(api.clone()),
            api,
            extender,
            proxy,
            programs: Vec::new(),
            plane,
        }
    }

    /// Another replica with the same kubeconfig. Both need `--leader-elect`.
    pub async fn start_replica(&self, args: &[&str]) -> Extender {
        let (directory, kubeconfig) =
            (self.plane.path().join("replica"), self.plane.path().join("extender.kubeconfig"));
        std::fs::create_dir_all(&directory).unwrap();
        Extender::start(
            &directory,
            &[&["serve", "--leader-elect", "--kubeconfig", kubeconfig.to_str().unwrap()], args]
                .concat(),
        )
        .await
    }

    /// Runs the real kube-scheduler on the shipped configuration.
    pub fn start_scheduler(&mut self) {
        self.start_scheduler_with(|_| ());
    }

    pub fn start_scheduler_with(&mut self, edit: impl FnOnce(&mut Value)) {
        self.programs.push(self.plane.start_scheduler(&self.extender.url, edit));
    }

    pub async fn create(&self, pod: Value) -> Value {
        self.api.create(PODS, &pod).await
    }

    pub async fn create_all(&self, pods: impl IntoIterator<Item = Value>) -> Vec<Value> {
        self.api.create_all(PODS, pods).await
    }

    /// Creates a pod that has been running on its node since before the test.
    pub async fn create_running(&self, pod: Value) {
        self.kubelet.expect_resident(name(&pod));
        let path = format!("{PODS}/{}/status", name(&self.create(pod).await));
        self.api.patch(&path, json!({"status": {"phase": "Running"}})).await;
    }

    /// Creates the pod, binds it through the extender, and once it runs returns its NVIDIA record,
    /// or else what its first container got.
    pub async fn place(&self, pod: Value, node: &str) -> String {
        let pod = self.create(pod).await;
        self.extender.expect_fit(&pod, node).await;
        self.extender.bind(&pod, node).await.unwrap();
        let pod = self.running(name(&pod)).await;
        let mounted = || {
            containers(&pod)
                .find_map(|container| self.kubelet.mounts().remove(&mount_key(&pod, container)))
        };
        annotation(&pod, ALLOCATED).map(Into::into).or_else(mounted).unwrap_or_default()
    }

    /// Waits until the pod runs with its cards mounted.
    pub async fn running(&self, name: &str) -> Value {
        eventually(&format!("{name} to start"), async || {
            self.api.pod(name).await["status"]["phase"] != "Pending"
        })
        .await;
        let (pod, mounts) = (self.api.pod(name).await, self.kubelet.mounts());
        assert_eq!(pod["status"]["phase"], "Running", "{}", pod["status"]);
        assert!(containers(&pod).all(|container| device_request(container).is_none()
            || mounts.contains_key(&mount_key(&pod, container))));
        pod
    }

    pub async fn node_of(&self, name: &str) -> String {
        self.running(name).await["spec"]["nodeName"].as_str().unwrap().into()
    }

    pub async fn count_running(&self) -> usize {
        self.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).await.len()
    }

    /// Deletes the pod with no grace period and no check.
    pub async fn force_delete(&self, name: &str) {
        self.api.delete_all(&format!("{PODS}/{name}")).await;
    }

    /// Waits until toposched has acted on the present version of the object at this path.
    pub async fn wait_until_seen(&self, path: &str) {
        eventually(&format!("toposched to see {path}"), async || {
            let version = self.api.get(path).await["metadata"]["resourceVersion"].take();
            self.extender
                .process
                .log_with_traces()
                .contains(&format!("resourceVersion {}.", super::text(&version)))
        })
        .await;
    }

    /// Waits until the controller has had its chance to act on what toposched has seen. One run
    /// may be under way already, and what the next one starts may land in the third.
    pub async fn let_controller_act(&self, controller: &str) {
        self.wait_for_runs(controller, 3).await;
    }

    pub async fn wait_for_runs(&self, controller: &str, more: usize) {
        let line = format!("reconciled {controller}.");
        let runs = || self.extender.process.log_with_traces().matches(&line).count();
        let goal = runs() + more;
        eventually(&format!("runs of {controller}"), async || runs() >= goal).await;
    }

    pub async fn wait_until_pod_is_seen(&self, name: &str) {
        self.wait_until_seen(&format!("{PODS}/{name}")).await;
    }

    pub async fn wait_until_map_is_seen(&self, namespace: &str, name: &str) {
        self.wait_until_seen(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await;
    }

    /// Waits until the saved copy of the ConfigMap has this text in it.
    pub async fn wait_for_last_good(&self, namespace: &str, name: &str, text: &str) {
        let path = format!("/api/v1/namespaces/toposched/configmaps/last-good.{namespace}.{name}");
        eventually(&format!("a copy of {name}"), async || {
            self.api
                .send("GET", &path, None)
                .await
                .is_ok_and(|copy| copy.to_string().contains(text))
        })
        .await;
    }

    pub async fn wait_until_bound(&self, name: &str) {
        let pods = kube::Api::<Pod>::default_namespaced(self.api.0.clone());
        let is_bound = |pod: Option<&Pod>| {
            pod.and_then(|pod| pod.spec.as_ref()).is_some_and(|spec| spec.node_name.is_some())
        };
        // A watch, so that the caller can act before the plugin does.
        let bound = tokio::time::timeout(PATIENCE, await_condition(pods, name, is_bound)).await;
        bound.unwrap_or_else(|_| panic!("gave up waiting for {name} to be bound")).unwrap();
    }

    /// Waits until every pod runs or was rejected. Deletes the rejected ones, and returns them.
    pub async fn settle(&self) -> Vec<Value> {
        let pending = format!("{PODS}?fieldSelector=status.phase=Pending");
        eventually("every pod to start or fail", async || {
            checker::check_cards(&self.api, &self.kubelet.mounts()).await;
            self.api.list(&pending).await.is_empty()
        })
        .await;
        let rejected = checker::rejected(&self.api).await;
        for pod in &rejected {
            self.force_delete(name(pod)).await;
        }
        rejected
    }

    /// Checks first, because the evidence goes with the pod.
    pub async fn delete(&self, name: &str) {
        self.check().await;
        self.force_delete(name).await;
    }

    /// Has the API server deny writes to these resources of one pod, by a policy of the same name.
    pub async fn deny_writes_to(&self, pod: &str, resources: &[&str]) {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": resources});
        let validation =
            json!({"expression": format!("request.name != '{pod}'"), "reason": "Forbidden"});
        let policy =
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        let binding = json!({"policyName": pod, "validationActions": ["Deny"]});
        for (resource, spec) in [
            ("validatingadmissionpolicies", policy),
            ("validatingadmissionpolicybindings", binding),
        ] {
            self.api
                .create(
                    &format!("{ADMISSION}/{resource}"),
                    &json!({"metadata": {"name": pod}, "spec": spec}),
                )
                .await;
        }
        eventually("the policy to apply", async || self.api.denies_binding(pod).await).await;
    }

    pub async fn report_faults(&self, node: &str, report: &str) {
        self.api
            .put_config_map("kube-system", &format!("dpuinfo-{node}"), "DpuInfoCfg", report)
            .await;
    }

    pub async fn set_policy(&self, text: &str) {
        self.api.put_config_map("toposched", "toposched-policy", "policy.yaml", text).await;
    }

    pub async fn set_topology(&self, text: &str) {
        self.api.put_config_map("toposched", "toposched-topology", "topology.yaml", text).await;
    }

    pub async fn check(&self) -> checker::Amounts {
        checker::check(&self.api, &self.kubelet.mounts()).await
    }

    /// Ends every test: nothing is over-promised or swapped, the ledger equals what the pods
    /// account for, `kill -9` changes nothing, and without pods nothing is held or locked.
    pub async fn finish(mut self) {
        self.programs.clear();
        self.proxy.cause(|trouble| {
            *trouble = super::proxy::Trouble {
                watch_generation: trouble.watch_generation,
                ..Default::default()
            }
        });
        self.kubelet.behaviour.send_replace(Default::default());
        let unstarted = format!("{PODS}?fieldSelector=spec.nodeName!=,status.phase=Pending");
        eventually("bound pods to start", async || self.api.list(&unstarted).await.is_empty())
            .await;
        self.api.delete_all(&format!("{PODS}?fieldSelector=spec.nodeName=")).await;

        eventually("the ledger to equal the pods", async || {
            self.check().await == self.extender.used().await
        })
        .await;
        let all_bound = |node: &Value| {
            node["holds"].as_array().unwrap().iter().all(|hold| hold["stage"] == "bound")
        };
        eventually("every hold to be bound", async || {
            self.extender.ledger().await.iter().all(all_bound)
        })
        .await;
        let before = self.extender.ledger().await;
        // This saves the wait for a dead leader's Lease.
        self.extender.respawn();
        self.api.delete_all("/apis/coordination.k8s.io/v1/namespaces/toposched/leases").await;
        eventually("a new leader", async || self.extender.grants().await).await;
        assert_eq!(self.extender.ledger().await, before, "a restart changed the ledger");

        self.api.delete_all(PODS).await;
        eventually("an empty ledger", async || self.extender.used().await.is_empty()).await;
        let unlocked =
            async || self.api.list(NODES).await.iter().all(|node| annotation(node, LOCK).is_none());
        eventually("unlocked nodes", unlocked).await;
        assert!(!self.extender.process.log().contains("panicked"));

        drop((self.extender, self.kubelet));
        self.plane.give_back().await;
    }
}
