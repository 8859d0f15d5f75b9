//! A cluster on which the chart's pods run, and an operator's shell for it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::deployments::Deployment;
use crate::harness::control_plane::ControlPlane;
use crate::harness::kubelet::Kubelet;
use crate::harness::*;

pub struct Cluster {
    pub tasks: JoinSet<()>,
    pub api: Api,
    pub kubelet: Kubelet,
    pub namespace: &'static str,
    /// A `--set` flag that gives the chart free ports.
    pub ports: String,
    pub volcano_port: u16,
    /// The release is left in it, so it is not given back.
    pub plane: ControlPlane,
}

impl Cluster {
    /// An image is run from `programs` by its repository, and is otherwise the one under test.
    pub async fn start(
        namespace: &'static str,
        nodes: Vec<Value>,
        programs: &[(&'static str, PathBuf)],
    ) -> Self {
        let (helm, plane) = (binaries::helm(), ControlPlane::lease().await);
        let (api, bin) = (plane.api().await, plane.path().join("bin"));
        api.create_all(NODES, nodes.into_iter().chain([bare_node("head", json!({}))])).await;
        fs::create_dir_all(&bin).unwrap();
        for program in [
            helm,
            binaries::program("kubectl"),
            PROGRAM.into(),
            env!("CARGO_BIN_EXE_kubectl-toposched").into(),
        ] {
            symlink(&program, bin.join(program.file_name().unwrap())).unwrap();
        }
        let kinds = "clusterrole,clusterrolebinding,role,rolebinding,serviceaccount,flowschema,prioritylevelconfiguration";
        let leftovers = ["toposched", "toposched-volcano-bindings", "toposched-placeholders"];
        plane.kubectl(
            &[&["delete", "--ignore-not-found", "-n", "toposched", kinds], &leftovers[..]].concat(),
        );

        let [extender, admin, volcano, peer, webhook] = [(); 5].map(|()| free_port());
        let (programs, admin_config) = (programs.to_vec(), plane.kubeconfig_of("admin"));
        let runtime = move |spec: &Value, root: &Path, address: &str| {
            let image = text(&spec["containers"][0]["image"]);
            let program = programs.iter().find(|(repository, _)| image.starts_with(repository));
            let kubeconfig = service_account(&admin_config, namespace, root);
            run_pod(
                spec,
                root,
                address,
                program.map_or(PROGRAM.into(), |it| it.1.clone()),
                &kubeconfig,
            )
        };
        let deployment = Deployment {
            namespace,
            name: "toposched",
            runtime: Box::new(runtime),
            ports: vec![webhook, volcano],
            probe_port: Some(admin),
            directory: plane.path().join("pods"),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(deployment.run(api.clone()));
        let ports = format!(
            "--set ports.extender={extender},ports.admin={admin},ports.volcano={volcano},ports.peer={peer},ports.webhook={webhook}"
        );
        Self {
            tasks,
            kubelet: Kubelet::start(api.clone()),
            api,
            namespace,
            ports,
            volcano_port: volcano,
            plane,
        }
    }

    /// Runs a command line in the repository: all that it prints, as an error if it fails.
    pub async fn shell(&self, line: &str) -> Result<String, String> {
        let mut bash = Command::new("/bin/bash");
        bash.env_clear()
            .env("HOME", self.plane.path())
            .env("KUBECONFIG", self.plane.kubeconfig_of("admin"));
        bash.env("PATH", format!("{}/bin:/usr/bin:/bin", self.plane.path().display()));
        bash.current_dir(repository("")).args(["-o", "pipefail", "-c", line]).stdin(Stdio::null());
        let output = tokio::time::timeout(PATIENCE, bash.kill_on_drop(true).output()).await;
        let output = output
            .unwrap_or_else(|_| panic!("gave up waiting for {line}\n{}", self.logs()))
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(printed) } else { Err(format!("{line}: {printed}")) }
    }

    pub fn path_of(&self, object: &str) -> String {
        format!("/api/v1/namespaces/{}/{object}", self.namespace)
    }

    pub async fn secret(&self, name: &str, key: &str) -> String {
        let path = self.path_of(&format!("secrets/{name}"));
        eventually(&format!("the Secret {name}"), async || {
            self.api.send("GET", &path, None).await.is_ok()
        })
        .await;
        decode(&self.api.get(&path).await["data"][key])
    }

    pub async fn webhooks(&self) -> Value {
        self.api.get(&format!("{ADMISSION}/mutatingwebhookconfigurations/toposched")).await["webhooks"].take()
    }

    /// Of every toposched that has run.
    pub fn logs(&self) -> String {
        let pods = fs::read_dir(self.plane.path().join("pods")).into_iter().flatten();
        let read = |pod: fs::DirEntry| fs::read_to_string(pod.path().join("toposched.log")).ok();
        let all: String = pods.flatten().filter_map(read).collect();
        all.split_inclusive('\n').filter(|line| !line.contains("TRACE")).collect()
    }

    pub async fn doctor(&self) -> Value {
        let report = self.shell("toposched doctor -o json || true").await.unwrap();
        report.parse().expect(&report)
    }
}

pub fn decode(data: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(data)).unwrap()).unwrap()
}

/// A kubeconfig with the rights of the chart's pod.
fn service_account(admin: &Path, namespace: &str, root: &Path) -> PathBuf {
    let mut kubectl = std::process::Command::new(binaries::program("kubectl"));
    kubectl.env_clear().env("HOME", root).arg("--kubeconfig").arg(admin);
    let token = run(kubectl.args(["create", "token", "toposched", "-n", namespace]), "").stdout;
    let mut config: Value = fs::read_to_string(admin).unwrap().parse().unwrap();
    config["users"][0]["user"]["token"] = json!(String::from_utf8(token).unwrap().trim());
    fs::write(root.join("kubeconfig"), config.to_string()).unwrap();
    root.join("kubeconfig")
}

/// Starts both containers with the chart's arguments and files.
fn run_pod(
    spec: &Value,
    root: &Path,
    address: &str,
    program: PathBuf,
    kubeconfig: &Path,
) -> Vec<Process> {
    let path = root.join("scheduler/config.yaml");
    let mut config: Value =
        serde_saphyr::from_str(&fs::read_to_string(&path).unwrap().replace("127.0.0.1", address))
            .unwrap();
    config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
    fs::write(path, config.to_string()).unwrap();
    symlink(program, root.join("toposched")).unwrap();
    let start = |container: usize, program: PathBuf, extra: String| {
        let local = |arg: &Value| {
            let arg =
                text(arg).replace("127.0.0.1", address).replace("=:", &format!("={address}:"));
            arg.replace("$(POD_IP)", address).replace("/etc/toposched/", "")
        };
        Process::spawn(
            root,
            program,
            list(&spec["containers"][container]["args"]).iter().map(local).chain([extra]),
        )
    };
    vec![
        start(0, root.join("toposched"), format!("--kubeconfig={}", kubeconfig.display())),
        start(1, binaries::program("kube-scheduler"), "--secure-port=0".into()),
    ]
}

/// As its author wrote it for HAMi: it names no scheduler.
pub fn unedited(name: &str, limits: Value) -> Value {
    pod(name, limits).with("schedulerName", Value::Null)
}
