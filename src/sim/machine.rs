//! Manifests of made-up nodes and pods, as HAMi's NVIDIA plugin and its users would write them.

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
        json!({
            "kind": "Node",
            "metadata": {"name": name, "annotations": {
                "hami.io/node-nvidia-register": register.collect::<Value>().to_string(),
                "hami.io/node-nvidia-score": scores.collect::<Value>().to_string(),
            }},
            "status": {"allocatable": {"cpu": "96", "memory": "768Gi", "nvidia.com/gpu": 10 * self.cards}},
        })
    }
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
