//! Recognises the schedulers and device plugins among a cluster's pods and workloads.

use kube::core::DynamicObject;
use serde::Deserialize;

use super::{DAEMON_SETS, DEPLOYMENTS, Snapshot};
use crate::device::HAMI_SCHEDULER;
use crate::device::hardware::Plugin;
use crate::k8s::objects::{ConfigMap, Container, LabelSelector, Object, Pod, is_name};
use crate::options::{Options, USUAL_NAME};

/// The flags that we look at. Others are dropped, since they may hold secrets.
const FLAGS: [&str; 13] = [
    "dra-driver",
    "namespace",
    "hami-namespace",
    "hami-config",
    "node-selector",
    "scheduler-name",
    "volcano-listen",
    "publish-capacity",
    "node-label-selector",
    "percentage-nodes-to-find",
    "minimum-feasible-nodes",
    "volcanoType",
    "logLevel",
];
const SERVE: &str = "serve";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Toposched,
    HamiScheduler,
    Volcano,
    Plugin(Plugin),
}

impl Program {
    /// By the names that upstream's manifests give to objects, containers and images.
    pub fn of(pod: &Pod) -> Option<Self> {
        let labels = ["app", "name", "app.kubernetes.io/name", "app.kubernetes.io/component"]
            .map(|key| pod.label(key));
        let containers = &pod.spec.containers;
        let inside = containers.iter().flat_map(|container| [&*container.name, &*container.image]);
        let names: Vec<&str> =
            labels.into_iter().flatten().chain(inside).chain([pod.name()]).collect();
        let names = names.join(" ").to_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| names.contains(part));
        let serves = |container: &Container| {
            (container.name == "toposched" || container.image.contains("toposched"))
                && words(container).any(|word| word == SERVE)
        };
        if containers.iter().any(serves) {
            Some(Self::Toposched)
        } else if has(&["hami-scheduler", "vgpu-scheduler-extender"]) {
            Some(Self::HamiScheduler)
        } else if has(&["vc-scheduler", "volcano-scheduler"]) {
            Some(Self::Volcano)
        } else {
            Plugin::named(&names).map(Self::Plugin)
        }
    }
}

/// A pod of a program, or the template of its pods under the workload's name. Redacted.
pub struct Installed {
    pub program: Program,
    pub kind: &'static str,
    pub pod: Pod,
}

impl Installed {
    pub fn of_pod(pod: &Pod) -> Option<Self> {
        let (program, mut pod) = (Program::of(pod)?, pod.clone());
        pod.spec.containers_mut().for_each(|it| it.args = known_arguments(it));
        Some(Self { program, kind: "Pod", pod })
    }

    /// The name by which pods ask for a hami-scheduler.
    pub fn hami_name(&self) -> &str {
        self.flag("scheduler-name").unwrap_or(HAMI_SCHEDULER)
    }

    /// The nodes that we must leave to a hami-scheduler. Under one name the two would also compete
    /// for the same pods, and it would write its cards on pods that we have bound, so that is all nodes.
    pub fn hami_nodes(&self, options: &Options) -> LabelSelector {
        let own =
            self.flag("node-label-selector").filter(|_| self.hami_name() != options.scheduler_name);
        own.unwrap_or_default().parse().unwrap_or_default()
    }

    /// A flag without a value has the empty one. One that refers to a variable counts as not given.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.written(name).filter(|value| !value.contains("$("))
    }

    /// Where a toposched keeps its ConfigMaps. A value from the downward API is its own namespace.
    pub fn home(&self) -> &str {
        match self.written("namespace") {
            Some(name) if is_name(name) => name,
            Some(_) => self.pod.namespace_name(),
            None => USUAL_NAME,
        }
    }

    /// Each value of a flag that may be repeated.
    pub fn flags(&self, name: &str) -> impl DoubleEndedIterator<Item = &str> {
        let (containers, start) = (self.pod.spec.containers.iter(), format!("--{name}="));
        containers.flat_map(|it| &it.args).filter_map(move |arg| arg.strip_prefix(&start))
    }

    fn written(&self, name: &str) -> Option<&str> {
        self.flags(name).next_back()
    }

    pub(super) fn config_maps(&self) -> impl Iterator<Item = &str> {
        self.pod.spec.volumes.iter().filter_map(|volume| Some(&*volume.config_map.as_ref()?.name))
    }

    pub fn mounts(&self, map: &ConfigMap) -> bool {
        self.pod.namespace_name() == map.namespace_name()
            && self.config_maps().any(|name| name == map.name())
    }

    pub fn describe_command(&self) -> String {
        format!(
            "kubectl describe {} -n {} {}",
            self.kind.to_lowercase(),
            self.pod.namespace_name(),
            self.pod.name()
        )
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.pod.full_name())
    }
}

impl Snapshot {
    /// The Deployments that are scaled to zero.
    pub fn stopped(&self) -> impl Iterator<Item = Installed> {
        let stopped =
            self.objects(DEPLOYMENTS).iter().filter(|it| it.data["spec"]["replicas"] == 0);
        stopped.filter_map(template).filter_map(|pod| {
            Some(Installed { program: Program::of(&pod)?, kind: "Deployment", pod })
        })
    }

    /// Workloads first, then pods. A Deployment that is scaled to zero does not count.
    pub fn installed(&self) -> Vec<Installed> {
        let templates = [("Deployment", DEPLOYMENTS), ("DaemonSet", DAEMON_SETS)]
            .into_iter()
            .flat_map(|(kind, resource)| {
                let wanted = self
                    .objects(resource)
                    .iter()
                    .filter(|object| object.data["spec"]["replicas"] != 0);
                wanted.filter_map(template).map(move |pod| (kind, pod))
            });
        let pods = self.pods.iter().filter(|pod| !pod.has_finished() && Program::of(pod).is_some());
        let found = templates.chain(pods.map(|pod| ("Pod", Pod::clone(pod))));
        found
            .filter_map(|(kind, pod)| Some(Installed { program: Program::of(&pod)?, kind, pod }))
            .collect()
    }
}

pub(super) fn template(workload: &DynamicObject) -> Option<Pod> {
    let mut pod = Pod::deserialize(&workload.data["spec"]["template"]).ok()?;
    (pod.metadata.namespace, pod.metadata.name) =
        (workload.metadata.namespace.clone(), workload.metadata.name.clone());
    Some(pod)
}

/// The container's known flags, each as `--name=value`, however they were given.
pub(super) fn known_arguments(container: &Container) -> Vec<String> {
    let variables = container.env.iter().filter_map(|variable| {
        let name = variable.name.strip_prefix("TOPOSCHED_")?.to_lowercase().replace('_', "-");
        FLAGS.contains(&&*name).then(|| format!("--{name}={}", variable.value))
    });
    let (mut kept, mut words): (Vec<String>, _) =
        (variables.collect(), words(container).peekable());
    while let Some(word) = words.next() {
        let flag = word.trim_start_matches('-');
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        if word == SERVE {
            kept.push(SERVE.into());
        } else if word.starts_with('-') && FLAGS.contains(&name) {
            let value = value.or_else(|| words.next_if(|next| !next.starts_with('-')));
            kept.push(format!("--{name}={}", value.unwrap_or_default()));
        }
    }
    kept
}

/// Some manifests put a whole command line into one argument, for a shell.
fn words(container: &Container) -> impl Iterator<Item = &str> {
    let arguments = container.command.iter().chain(&container.args);
    arguments.flat_map(|argument| match argument.contains(" -") {
        true => argument.split([' ', '\n', ';']).filter(|word| !word.is_empty()).collect(),
        false => vec![argument.as_str()],
    })
}
