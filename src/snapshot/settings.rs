//! The flags of `serve` that decide how a cluster is read.

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{Installed, Program};
use crate::device::dra;
use crate::k8s::objects::{Object, is_name};
use crate::options::{Options, USUAL_NAME};
use crate::text::{comma_list, quoted};

/// It is not stored, since the flags of the installed toposched say so again.
const NO_DRIVER: &str = "-";

/// `None` stands for the default.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub namespace: Option<String>,
    pub hami_namespace: Option<String>,
    pub hami_config: Option<String>,
    pub node_selector: Option<String>,
    pub scheduler_name: Option<String>,
    /// With commas between them, or [`NO_DRIVER`].
    #[serde(skip_serializing_if = "names_no_driver")]
    pub dra_drivers: Option<String>,
}

fn names_no_driver(drivers: &Option<String>) -> bool {
    drivers.as_deref().is_none_or(|it| it == NO_DRIVER)
}

impl Settings {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            namespace: self.namespace.or(other.namespace),
            hami_namespace: self.hami_namespace.or(other.hami_namespace),
            hami_config: self.hami_config.or(other.hami_config),
            node_selector: self.node_selector.or(other.node_selector),
            scheduler_name: self.scheduler_name.or(other.scheduler_name),
            dra_drivers: self.dra_drivers.or(other.dra_drivers),
        }
    }

    /// Fills the gaps from the toposched that is installed; without one, from hami-scheduler.
    pub(super) fn completed(self, installed: &[Installed]) -> Self {
        let of = |program| installed.iter().filter(move |found| found.program == program);
        let meant = of(Program::Toposched)
            .filter(|own| self.namespace.as_ref().is_none_or(|given| given == own.home()));
        if let Some(own) = meant
            .min_by_key(|own| [USUAL_NAME, own.home()].map(|home| own.pod.namespace_name() != home))
        {
            let flag = |name| own.flag(name).map(String::from);
            let drivers = Vec::from_iter(own.flags("dra-driver")).join(",");
            let found = Self {
                namespace: Some(own.home().into()),
                hami_namespace: flag("hami-namespace"),
                hami_config: flag("hami-config"),
                node_selector: flag("node-selector"),
                scheduler_name: flag("scheduler-name"),
                dra_drivers: Some(if drivers.is_empty() { NO_DRIVER.into() } else { drivers }),
            };
            // Flags that cannot be read have stopped that instance, and must not stop us.
            return if found.options().is_ok() { self.or(found) } else { self };
        }
        let Some(hami) = of(Program::HamiScheduler).next() else { return self };
        self.or(Self {
            hami_namespace: hami.pod.metadata.namespace.clone(),
            hami_config: hami.config_maps().find(|name| name.ends_with("-device")).map(Into::into),
            ..Self::default()
        })
    }

    pub(super) fn options(&self) -> anyhow::Result<Options> {
        let usual = Options::default();
        let name = |setting: &str, given: &Option<String>, usual: String| {
            let name = given.clone().unwrap_or(usual);
            ensure!(is_name(&name), "{setting}: {} is not a Kubernetes name", quoted(&name));
            Ok(name)
        };
        let selector = self.node_selector.as_deref().unwrap_or_default().parse();
        Ok(Options {
            namespace: name("namespace", &self.namespace, usual.namespace)?,
            hami_namespace: name("hamiNamespace", &self.hami_namespace, usual.hami_namespace)?,
            hami_config: name("hamiConfig", &self.hami_config, usual.hami_config)?,
            scheduler_name: name("schedulerName", &self.scheduler_name, usual.scheduler_name)?,
            node_selector: selector
                .map_err(|why: String| anyhow!(why))
                .context("the node selector")?,
            dra_drivers: match self.dra_drivers.as_deref() {
                None => dra::built_in_drivers().map(Into::into).collect(),
                Some(NO_DRIVER) => Vec::new(),
                Some(names) => comma_list(names).map(Into::into).collect(),
            },
            ..usual
        })
    }
}
