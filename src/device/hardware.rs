//! How vendors' hardware and device plugins show in a cluster, apart from their plugins.

use crate::k8s::objects::{Node, Object};
use crate::text::glob;

pub const NVIDIA: &str = "NVIDIA";
pub const ASCEND: &str = "Ascend";
pub const METAX: &str = "MetaX";

/// Vendor, key and value. A PCI vendor alone would also match Huawei's network cards.
const LABELS: [(&str, &str, &str); 12] = [
    (NVIDIA, "nvidia.com/gpu.present", "true"),
    (NVIDIA, "feature.node.kubernetes.io/pci-*10de.present", "true"),
    (NVIDIA, "nvidia.com/gpu.product", "*"),
    (ASCEND, "openfuyao.com/npu.present", ""),
    (ASCEND, "openfuyao.com/npu.present", "true"),
    (ASCEND, "feature.node.kubernetes.io/pci-1200_19e5*.present", "true"),
    (ASCEND, "accelerator", "huawei-*"),
    (ASCEND, "accelerator/huawei-npu", "*"),
    (ASCEND, "*/npu.chip.name", "*"),
    (METAX, "metax-tech.com/gpu.installed", "true"),
    (METAX, "metax-tech.com/gpu.product", "*"),
    (METAX, "feature.node.kubernetes.io/pci-*_9999.present", "true"),
];

/// Cards that are passed through to virtual machines, which no codec serves.
const OTHER_FORMS: [&str; 2] = ["nvidia.com/G*_*", "metax-tech.com/vfio-gpu"];

/// The counts that hami-scheduler serves and we do not, each with its vendor.
const UNSERVED: [(&str, &str); 6] = [
    ("mthreads.com/vgpu", "Moore Threads"),
    ("enflame.com/gcu", "Enflame"),
    ("enflame.com/drs-gcu", "Enflame"),
    ("aws.amazon.com/neuron", "AWS"),
    ("aws.amazon.com/neuroncore", "AWS"),
    ("kunlunxin.com/xpu", "Kunlunxin"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plugin {
    pub vendor: &'static str,
    /// Else it is the vendor's own.
    pub is_hamis: bool,
}

impl Plugin {
    /// `names` are those of a workload, its containers and its images, in lower case.
    pub fn named(names: &str) -> Option<Self> {
        let has = |parts: &[&str]| parts.iter().any(|part| names.contains(part));
        let lookalikes =
            ["validator", "mock", "rdma", "mps-control", "sandbox", "feature-discovery"];
        let vendors = [
            (ASCEND, "ascend"),
            (METAX, "metax"),
            (NVIDIA, "nvidia"),
            (NVIDIA, "hami-device-plugin"),
        ];
        let (vendor, _) = vendors.into_iter().find(|(_, part)| names.contains(part))?;
        (has(&["device-plugin", "deviceplugin", "gpu-device"]) && !has(&lookalikes))
            .then(|| Self { vendor, is_hamis: has(&["hami"]) })
    }

    /// The flag that it lacks to obey a scheduler. Where a script passes the flags, none shows.
    pub fn lacking_flag<'a>(self, flag: impl Fn(&str) -> Option<&'a str>) -> Option<&'static str> {
        let is_off = flag("volcanoType")
            .map_or(flag("logLevel").is_some(), |value| value.eq_ignore_ascii_case("false"));
        (self.vendor == ASCEND && !self.is_hamis && is_off).then_some("-volcanoType=true")
    }
}

pub fn offers_other_forms(node: &Node) -> bool {
    let mut offered = node.status.allocatable.iter().filter(|(_, amount)| amount.lenient(0) > 0);
    offered.any(|(resource, _)| OTHER_FORMS.iter().any(|form| glob(form, resource)))
}

/// The vendor of the node's cards, and the label that says so.
pub fn by_labels(node: &Node) -> Option<(&'static str, &str)> {
    LABELS.iter().find_map(|&(vendor, key, value)| {
        // Most labels differ in their first letters, and need no closer look.
        let mut labels = node
            .labels()
            .iter()
            .filter(|(own, _)| own.starts_with(key.split('*').next().unwrap_or_default()));
        let (found, _) = labels.find(|(own, said)| glob(key, own) && glob(value, said))?;
        Some((vendor, found.as_str()))
    })
}

pub fn unserved_vendor(resource: &str) -> Option<&'static str> {
    UNSERVED.iter().find(|(own, _)| *own == resource).map(|(_, vendor)| *vendor)
}
