//! HAMi's own NVIDIA device plugin from `HAMI_PLUGIN_BIN`, or Volcano's vGPU plugin from
//! `VGPU_PLUGIN_BIN`, on cards that `fake_nvml.c` makes up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::control_plane::ControlPlane;
use super::device_manager::DeviceManager;
use super::kubelet::Kubelet;
use super::{NODES, Process, REGISTER, annotation, bare_node, eventually, repository};

pub const CARD_MIB: u32 = 32_768;

/// The plugin's paths are fixed, so it runs in a root directory of its own. The mounts exist only
/// in its namespace, and end with it.
const JAIL: &str = r#"set -e; root=$PWD; plugin=$1; shift
for part in usr lib lib64; do [ ! -e "/$part" ] || { mkdir -p "$part"; mount --rbind "/$part" "$part"; }; done
touch plugin; mount --bind "$plugin" plugin
exec unshare --root="$root" /usr/bin/env -i "$@""#;

const DEVICE_CONFIG: &str = "nvidia: {resourceCountName: nvidia.com/gpu, deviceSplitCount: 10, \
    deviceMemoryScaling: 1, deviceCoreScaling: 1, libCudaLogLevel: 1, \
    migProfileAllowlist: [{models: [A100-SXM4-40GB], profiles: [1g.5gb, 2g.10gb, 3g.20gb, 7g.40gb]}]}";

/// One of the two programs, in one of its modes.
#[derive(Clone, Copy)]
struct Program {
    path_variable: &'static str,
    /// The rest of its environment, and its command line.
    command: &'static str,
    register: &'static str,
    resource: &'static str,
}

const HAMI: Program = Program {
    path_variable: "HAMI_PLUGIN_BIN",
    command: "ENABLE_TOPOLOGY_SCORE=true /plugin --config-file=/device-config.yaml --mig-strategy=none",
    register: REGISTER,
    resource: "nvidia.com/gpu",
};
const HAMI_MIG: Program = Program {
    command: "FAKE_NVML_MIG=1 /plugin --config-file=/device-config.yaml --mig-strategy=none",
    ..HAMI
};
const VGPU: Program = Program {
    path_variable: "VGPU_PLUGIN_BIN",
    command: "/plugin",
    register: "volcano.sh/node-vgpu-register",
    resource: "volcano.sh/vgpu-number",
};

pub struct RealPlugin {
    pub node: String,
    program: Program,
    process: Process,
    _kubelet: JoinSet<()>,
    root: TempDir,
}

impl RealPlugin {
    /// Creates the node, and returns once it offers its cards. `settings` are the node's entry in
    /// the plugin's `config.json`.
    pub async fn start(
        plane: &ControlPlane,
        kubelet: &Kubelet,
        node: &str,
        cards: usize,
        settings: Value,
    ) -> Self {
        let program = if settings["operatingmode"] == "mig" { HAMI_MIG } else { HAMI };
        Self::start_program(program, plane, kubelet, (node, cards), settings).await
    }

    /// Its ConfigMap must exist.
    pub async fn start_vgpu(
        plane: &ControlPlane,
        kubelet: &Kubelet,
        node: &str,
        cards: usize,
    ) -> Self {
        Self::start_program(VGPU, plane, kubelet, (node, cards), json!({})).await
    }

    async fn start_program(
        program: Program,
        plane: &ControlPlane,
        kubelet: &Kubelet,
        (node, cards): (&str, usize),
        mut settings: Value,
    ) -> Self {
        let (api, root) = (plane.api().await, tempfile::tempdir().unwrap());
        let write = |path: &str, text: String| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        settings["name"] = node.into();
        write("config/config.json", json!({"nodeconfig": [settings]}).to_string());
        write("device-config.yaml", DEVICE_CONFIG.into());
        write("kubeconfig", self_contained(&plane.kubeconfig_of("admin")).to_string());
        let card = |index| format!("{} {CARD_MIB} 0 s12 NVIDIA A100\n", card_id(node, index));
        write("cards", (0..cards).map(card).collect());
        let sockets = root.path().join("var/lib/kubelet/device-plugins");
        let library = root.path().join("nvml");
        for directory in [&sockets, &library, &root.path().join("tmp")] {
            fs::create_dir_all(directory).unwrap();
        }
        compile_library(&library);

        api.create(NODES, &bare_node(node, json!({}))).await;
        let (manager, mut tasks) = (DeviceManager::default(), JoinSet::new());
        tasks.spawn(manager.serve(api.clone(), node, &sockets));
        kubelet.attach(node, manager);
        let process = spawn(program, root.path(), node);
        eventually("the plugin to register", async || {
            let node = api.get(&format!("{NODES}/{node}")).await;
            annotation(&node, program.register).is_some()
                && node["status"]["allocatable"][program.resource] == *(10 * cards).to_string()
        })
        .await;
        Self { node: node.into(), program, process, _kubelet: tasks, root }
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn respawn(&mut self) {
        self.process.kill();
        self.process = spawn(self.program, self.root.path(), &self.node);
    }

    /// The card falls off the bus.
    pub fn raise_xid_79(&self, card: usize) {
        fs::write(self.root.path().join("cards.xid"), format!("{card} 79")).unwrap();
    }
}

/// The plugin tells a card from one of its slots by counting five dashes.
pub fn card_id(node: &str, index: usize) -> String {
    format!("GPU-{}-0-0-0-{index}", node.replace('-', ""))
}

fn spawn(program: Program, root: &Path, node: &str) -> Process {
    let plugin =
        PathBuf::from(std::env::var_os(program.path_variable).expect(program.path_variable));
    let (plugin, node) = (plugin.canonicalize().unwrap(), format!("NODE_NAME={node}"));
    let jail = ["unshare", "--map-root-user", "--mount", "/bin/sh", "-c", JAIL, "sh"];
    let variables = "KUBECONFIG=/kubeconfig HOOK_PATH=/tmp LD_LIBRARY_PATH=/nvml FAKE_NVML=/cards";
    let args = jail
        .into_iter()
        .chain([plugin.to_str().unwrap(), &node])
        .chain(variables.split(' '))
        .chain(program.command.split(' '));
    Process::spawn(root, "/usr/bin/env", args)
}

fn compile_library(directory: &Path) {
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wl,-z,nodelete", "-o"])
        .arg(directory.join("libnvidia-ml.so.1"))
        .arg(repository("tests/cluster/harness/fake_nvml.c"))
        .status();
    assert!(status.unwrap().success());
}

/// The kubeconfig with its certificate authority inside, since the plugin sees no other file.
fn self_contained(kubeconfig: &Path) -> Value {
    let mut config: Value = fs::read_to_string(kubeconfig).unwrap().parse().unwrap();
    let cluster = config["clusters"][0]["cluster"].as_object_mut().unwrap();
    let authority = fs::read(cluster.remove("certificate-authority").unwrap().as_str().unwrap());
    cluster.insert(
        "certificate-authority-data".into(),
        BASE64_STANDARD.encode(authority.unwrap()).into(),
    );
    config
}
