//! Manifests of made-up nodes and pods, as device plugins and their users would write them.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub struct Machine {
    pub model: &'static str,
    pub cards: usize,
    pub memory: u32,
    /// How many NVLinks join two cards.
    pub nvlinks: fn(usize, usize) -> usize,
}

impl Machine {
    /// A hybrid cube-mesh.
    pub const DGX_1: Self = Self {
        model: "Tesla V100-SXM2-32GB",
        cards: 8,
        memory: 32768,
        nvlinks: |a, b| match (a.min(b), a.max(b)) {
            (0, 3 | 4) | (1, 2 | 5) | (2, 3) | (4 | 6, 7) | (5, 6) => 2,
            (0, 1 | 2) | (1, 3) | (2 | 4, 6) | (3 | 5, 7) | (4, 5) => 1,
            _ => 0,
        },
    };
    pub const NVSWITCH: Self =
        Self { model: "NVIDIA A100-SXM4-80GB", cards: 8, memory: 81920, nvlinks: |_, _| 12 };
    pub const PCIE: Self = Self { model: "NVIDIA L4", cards: 8, memory: 24576, nvlinks: |_, _| 0 };

    /// Half the cards are on each of two NUMA nodes. Card ids are `<name>-gpu<index>`.
    pub fn node(&self, name: &str) -> Value {
        let id = |card: usize| format!("{name}-gpu{card}");
        let numa = |card: usize| card * 2 / self.cards;
        let register = (0..self.cards).map(|card| {
            json!({
                "id": id(card), "index": card, "count": 10, "devmem": self.memory, "devcore": 100,
                "type": self.model, "numa": numa(card), "mode": "hami-core", "health": true,
            })
        });
        let scores = (0..self.cards).map(|a| {
            let score = |b| 100 * (self.nvlinks)(a, b) + if numa(a) == numa(b) { 20 } else { 10 };
            let row = (0..self.cards).filter(|&b| b != a).map(|b| (id(b), score(b).into()));
            json!({"uuid": id(a), "score": row.collect::<Map<_, _>>()})
        });
        let annotations = json!({
            "hami.io/node-nvidia-register": register.collect::<Value>().to_string(),
            "hami.io/node-nvidia-score": scores.collect::<Value>().to_string(),
        });
        node(name, json!({}), annotations, ("nvidia.com/gpu", 10 * self.cards))
    }
}

/// An Atlas 800 under MindCluster's plugin: two rings of four chips.
pub fn ascend_node(name: &str) -> Value {
    let chips: Map<_, _> = (0..8)
        .map(|chip| (format!("Ascend910-{chip}"), json!({"IP": format!("192.0.2.{chip}")})))
        .collect();
    let labels = json!({"accelerator-type": "module", "huawei.com/npu.chip.name": "Ascend 910A"});
    node(
        name,
        labels,
        json!({"baseDeviceInfos": json!(chips).to_string()}),
        ("huawei.com/Ascend910", 8),
    )
}

/// Eight C500 cards in sGPU mode, in two meshes of four.
pub fn metax_node(name: &str) -> Value {
    let card = |card: usize| {
        json!({
            "uuid": format!("{name}-gpu{card}"), "bdf": format!("0000:0{card}:00.0"), "model": "sgpu", "healthy": true,
            "totalDevCount": 16, "totalCompute": 100, "totalVRam": 65_536, "numa": card / 4, "linkZone": 1 + card / 4,
        })
    };
    let annotations =
        json!({"metax-tech.com/node-gpu-devices": (0..8).map(card).collect::<Value>().to_string()});
    node(
        name,
        json!({"metax-tech.com/gpu.product": "MXC500"}),
        annotations,
        ("metax-tech.com/sgpu", 128),
    )
}

fn node(name: &str, labels: Value, annotations: Value, (resource, units): (&str, usize)) -> Value {
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "status": {"allocatable": {"cpu": "96", "memory": "768Gi", resource: units}},
    })
}

/// A pod of one container. Zero leaves memory or cores unsaid, as it does for HAMi.
pub fn pod(name: &str, cards: usize, memory: u32, cores: u32) -> Value {
    let limits =
        json!({"nvidia.com/gpu": cards, "nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores});
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "uid": format!("uid-{name}")},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
    })
}
