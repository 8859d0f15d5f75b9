//! Stand-ins for the device plugins, with their flaw: none is told which pod it serves.

mod client;
mod hami;
mod lock;
mod metax;
mod mindcluster;
pub mod outages;

use serde_json::Value;

pub use client::Client;

use super::{REGISTER, annotation, name};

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
        api: &Client,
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
