//! Stand-ins for the device plugins, with their flaw: none is told which pod it serves.

pub mod cambricon;
mod client;
mod hami;
mod lock;
mod metax;
pub mod mig;
mod mindcluster;
pub mod outages;
pub mod vgpu;

use serde_json::Value;

pub use client::Client;

use super::{REGISTER, annotation, name};

#[derive(Clone, Copy, PartialEq)]
pub enum Plugin {
    HamiNvidia,
    HamiAscend,
    /// With the vendor's name in its pods' annotations, and its register.
    HamiFamily(&'static str, &'static str),
    VolcanoVgpu,
    Cambricon,
    MetaxSlices,
    Chips,
    SoftShare,
    Templates,
    /// The kubelet picks, and nothing is handed over.
    Counted,
}

const FAMILY: [(&str, &str); 8] = [
    ("dcu", "hami.io/node-dcu-register"),
    ("hcu", "hami.io/node-hcu-register"),
    ("BI-V150", "hami.io/node-BI-V150-register"),
    ("amd", "hami.io/node-amd-register"),
    ("Biren", "hami.io/node-biren-register"),
    ("Vastai", "hami.io/node-va-register"),
    ("xpu", "hami.io/node-register-xpu"),
    ("example", "hami.io/node-example-register"),
];

/// The list that the plugin drains, and the one that it leaves alone.
pub fn lists(stem: &str) -> [String; 2] {
    let ends =
        if stem == "Biren" { ["allocated", "to-allocate"] } else { ["to-allocate", "allocated"] };
    ends.map(|end| format!("hami.io/{stem}-devices-{end}"))
}

impl Plugin {
    pub fn of(node: &Value, resource: &str) -> Self {
        let (domain, word) = resource.split_once('/').unwrap();
        if let Some((stem, register)) =
            FAMILY.into_iter().find(|(_, key)| annotation(node, key).is_some())
        {
            return Self::HamiFamily(stem, register);
        }
        match (domain, word) {
            ("volcano.sh", _) => Self::VolcanoVgpu,
            ("cambricon.com", _) => Self::Cambricon,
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
            Self::HamiNvidia => hami::allocate(api, name(node), "vgpu", count).await,
            Self::HamiFamily(stem, _) => hami::allocate(api, name(node), stem, count).await,
            Self::VolcanoVgpu => vgpu::allocate(api, name(node), count).await,
            Self::Cambricon => cambricon::allocate(api, name(node)).await,
            Self::HamiAscend => {
                hami::allocate(api, name(node), &resource["huawei.com/".len()..], count).await
            }
            Self::MetaxSlices => metax::allocate(api, name(node), count).await,
            Self::Chips | Self::SoftShare | Self::Templates => {
                mindcluster::allocate(self, api, node, resource, count).await
            }
            Self::Counted => Ok(count.to_string()),
        }
    }
}
