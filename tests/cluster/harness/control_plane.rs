//! etcd and kube-apiserver on loopback. They take seconds to start, so tests pass them on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::binaries::program;
use super::process::{Process, free_port};
use super::{ADMISSION, Api, Collection, eventually, name, read_yaml, repository};

pub const VOLCANO_USER: &str = "system:serviceaccount:volcano-system:volcano-scheduler";

/// Each with a group. Volcano is no master, because masters are exempt from flow control.
const USERS: [(&str, &str); 3] = [
    ("admin", "system:masters"),
    ("system:kube-scheduler", ""),
    (VOLCANO_USER, "system:serviceaccounts"),
];

/// These are alpha in 1.34.
const DRA_GATES: &str = "DRAExtendedResource=true,DRAConsumableCapacity=true,DRADeviceTaints=true,DRAPartitionableDevices=true";

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct ControlPlane {
    api_server: Process,
    _etcd: Process,
    api_server_args: Vec<String>,
    pub port: u16,
    /// Has exactly the rights in `deploy/rbac.yaml`.
    pub extender_token: String,
    secret: String,
    _cleaner: Process,
    directory: TempDir,
}

impl ControlPlane {
    pub async fn lease() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        match idle {
            Some(plane) => plane,
            None => Self::start("resource.k8s.io/v1alpha3=true").await,
        }
    }

    /// Empties the cluster for the next test.
    pub async fn give_back(self) {
        let api = self.api().await;
        api.delete_all("/api/v1/nodes").await;
        api.delete_all("/apis/policy/v1/namespaces/default/poddisruptionbudgets").await;
        api.delete_all("/apis/coordination.k8s.io/v1/namespaces/toposched/leases").await;
        let policies = api.list(&format!("{ADMISSION}/validatingadmissionpolicies")).await;
        for resource in [
            "validatingadmissionpolicybindings",
            "validatingadmissionpolicies",
            "mutatingwebhookconfigurations",
        ] {
            api.delete_all(&format!("{ADMISSION}/{resource}")).await;
        }
        for namespace in ["default", "toposched", "kube-system", "mindx-dl"] {
            for resource in ["pods", "events", "configmaps", "resourcequotas"] {
                api.delete_all(&format!("/api/v1/namespaces/{namespace}/{resource}")).await;
            }
        }
        // A job with no pods is still found by its name, so none may stay.
        api.delete_all("/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background").await;
        Collection::empty_all(&api).await;
        // The API server goes on enforcing a deleted policy for up to a second.
        for pod in policies.iter().map(name) {
            eventually("the policy to lapse", async || !api.denies_binding(pod).await).await;
        }
        for program in ["toposched", "replica/toposched", "kube-scheduler", "vc-scheduler"] {
            let _ = fs::remove_file(self.path().join(program).with_extension("log"));
        }
        IDLE.lock().unwrap().push(self);
    }

    /// `apis` turns API groups on or off. Only a leased plane may be given back.
    pub async fn start(apis: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("toposched-test-").tempdir().unwrap();
        let path = directory.path();
        let secret = format!("{:x}", fastrand::u128(..));
        let tokens = USERS.map(|(user, group)| format!("{secret}{user},{user},{user},{group}\n"));
        fs::write(path.join("tokens.csv"), tokens.concat()).unwrap();

        let port = free_port();
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd_args = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        // The two admission plugins need controllers, and WatchList a newer etcd than conda-forge's.
        let api_server_args = format!(
            "--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
             --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=certs/apiserver.key \
             --service-account-signing-key-file=certs/apiserver.key --service-cluster-ip-range=10.0.0.0/24 \
             --endpoint-reconciler-type=none --feature-gates=WatchList=false,{DRA_GATES} --delete-collection-workers=8 \
             --runtime-config={apis} \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
        );
        let api_server_args: Vec<String> = api_server_args.split(' ').map(Into::into).collect();
        let mut plane = Self {
            _etcd: Process::spawn(path, program("etcd"), etcd_args.split(' ')),
            api_server: Process::spawn(path, program("kube-apiserver"), &api_server_args),
            _cleaner: Process::remove_at_exit(path),
            api_server_args,
            port,
            extender_token: String::new(),
            secret,
            directory,
        };
        plane.wait_until_ready().await;
        plane.kubectl(&["apply", "-f", repository("deploy/rbac.yaml").to_str().unwrap()]);
        plane.kubectl(&[
            "create",
            "clusterrolebinding",
            "volcano",
            "--clusterrole=cluster-admin",
            "--user",
            VOLCANO_USER,
        ]);
        plane.kubectl(&["create", "namespace", "mindx-dl"]);
        plane.extender_token = plane.kubectl(&[
            "create",
            "token",
            "toposched",
            "--namespace=toposched",
            "--duration=24h",
        ]);
        plane
    }

    /// Runs the real kube-scheduler on the shipped configuration, with the extender at `url`.
    pub fn start_scheduler(&self, url: &str, edit: impl FnOnce(&mut Value)) -> Process {
        let mut config = read_yaml("deploy/kube-scheduler.yaml").remove(0);
        config["extenders"][0]["urlPrefix"] = json!(url);
        config["extenders"][1]["urlPrefix"] = json!(format!("{url}/cardless"));
        config["clientConnection"]["kubeconfig"] =
            json!(self.kubeconfig_of("system:kube-scheduler"));
        edit(&mut config);
        // Each has its own file, which it reads only some time after it has started.
        let file = format!("scheduler-{}.json", free_port());
        fs::write(self.path().join(&file), config.to_string()).unwrap();
        let args = [
            format!("--config={file}"),
            "--secure-port=0".into(),
            format!("--feature-gates={DRA_GATES}"),
        ];
        Process::spawn(self.path(), program("kube-scheduler"), args)
    }

    /// Runs only the controllers that make claims from templates, free them and delete them.
    pub fn start_claim_controller(&self) -> Process {
        let args = format!(
            "--kubeconfig={} --controllers=resourceclaim-controller,garbage-collector-controller --leader-elect=false \
             --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000 --feature-gates={DRA_GATES}",
            self.kubeconfig_of("admin").display()
        );
        Process::spawn(self.path(), program("kube-controller-manager"), args.split(' '))
    }

    pub async fn restart_api_server(&mut self) {
        self.api_server.kill();
        self.api_server =
            Process::spawn(self.path(), program("kube-apiserver"), &self.api_server_args);
        self.wait_until_ready().await;
    }

    pub fn signal_api_server(&self, signal: &str) {
        self.api_server.signal(signal);
    }

    async fn wait_until_ready(&self) {
        eventually("the API server's certificate", async || {
            self.path().join("certs/apiserver.key").exists()
        })
        .await;
        let api = self.api().await;
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually("a ready API server", async || api.send("GET", path, None).await.is_ok())
                .await;
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub async fn api(&self) -> Api {
        Api::connect(&self.kubeconfig_of("admin")).await
    }

    pub fn kubeconfig_of(&self, user: &str) -> PathBuf {
        self.kubeconfig(user, &format!("{}{user}", self.secret), None)
    }

    /// `via` is the address of a proxy to use in place of the API server's.
    pub fn kubeconfig(&self, name: &str, token: &str, via: Option<&str>) -> PathBuf {
        let authority = self.path().join("certs/apiserver.crt");
        let cluster = match via {
            Some(proxy) => json!({"server": proxy}),
            None => {
                json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": authority})
            }
        };
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.path().join(format!("{}.kubeconfig", name.replace(':', "-")));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// The kubeconfig of a new service account that has only this right.
    pub fn user_who_may(&self, user: &str, verb: &str, resources: &str) -> PathBuf {
        self.kubectl(&["create", "serviceaccount", user]);
        self.kubectl(&["create", "clusterrole", user, "--verb", verb, "--resource", resources]);
        self.kubectl(&[
            "create",
            "clusterrolebinding",
            user,
            "--clusterrole",
            user,
            &format!("--serviceaccount=default:{user}"),
        ]);
        self.kubeconfig(user, &self.kubectl(&["create", "token", user]), None)
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        let mut command = Command::new(program("kubectl"));
        command
            .env_clear()
            .env("HOME", self.path())
            .arg("--kubeconfig")
            .arg(self.kubeconfig_of("admin"));
        let output = command.args(args).output().unwrap();
        assert!(
            output.status.success(),
            "kubectl {args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}
