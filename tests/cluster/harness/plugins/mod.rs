//! Stand-ins for the device plugins, with their flaw: none is told which pod it serves.

mod hami;
mod lock;
mod metax;
mod mindcluster;

use serde_json::{Value, json};

use super::{Api, PODS, REGISTER, annotation, name};

#[derive(Clone, Copy, PartialEq)]
pub enum Plugin {
    HamiNvidia,
    HamiAscend,
    MetaxSlices,
    Chips,
    SoftShare,
    Templates,
    /// The kubelet picks, and nothing is handed over.
    Counted,
}

impl Plugin {
    pub fn of(node: &Value, resource: &str) -> Self {
        let (domain, word) = resource.split_once('/').unwrap();
        match (domain, word) {
            ("nvidia.com", _) if annotation(node, REGISTER).is_some() => Self::HamiNvidia,
            (_, "sgpu") => Self::MetaxSlices,
            (_, "npu-core") => Self::Templates,
            _ if annotation(node, &format!("hami.io/node-register-{word}")).is_some() => {
                Self::HamiAscend
            }
            _ if domain != "huawei.com" || word.contains('-') => Self::Counted,
            _ if node["metadata"]["labels"][super::fleet::SOFT_SHARE] == "true" => Self::SoftShare,
            _ => Self::Chips,
        }
    }

    /// Serves one container, and returns what it mounts.
    pub async fn allocate(
        self,
        api: &Api,
        node: &Value,
        resource: &str,
        count: usize,
    ) -> Result<String, String> {
        match self {
            Self::HamiNvidia => hami::allocate(api, name(node), None, count).await,
            Self::HamiAscend => {
                hami::allocate(api, name(node), resource.strip_prefix("huawei.com/"), count).await
            }
            Self::MetaxSlices => metax::allocate(api, name(node), count).await,
            Self::Chips | Self::SoftShare | Self::Templates => {
                mindcluster::allocate(self, api, node, resource, count).await
            }
            Self::Counted => Ok(count.to_string()),
        }
    }
}

async fn get(api: &Api, path: &str) -> Result<Value, String> {
    api.send("GET", path, None).await.map_err(|error| error.to_string())
}

async fn annotate(api: &Api, pod: &Value, key: &str, value: &str) -> Result<(), String> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    api.send("PATCH", &format!("{PODS}/{}", name(pod)), Some(&patch))
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}
