//! A made-up cluster and workload: notebooks and inference on slices, and some training.

use super::trace::{Machine, Shape, Trace};

/// How many, cores, GiB, cards and model.
const NODES: [(usize, u32, u32, usize, &str); 3] =
    [(90, 96, 512, 8, "A100"), (50, 64, 256, 4, "L40"), (60, 64, 256, 2, "T4")];

/// How many, cards, thousandths of each, and the range of cores.
const PODS: [(usize, usize, u32, [u32; 2]); 11] = [
    (150, 0, 0, [4, 32]),
    (140, 1, 100, [1, 2]),
    (200, 1, 250, [1, 6]),
    (120, 1, 330, [2, 6]),
    (220, 1, 500, [2, 8]),
    (110, 1, 600, [4, 8]),
    (140, 1, 750, [4, 12]),
    (380, 1, 1000, [4, 18]),
    (40, 2, 1000, [12, 28]),
    (20, 4, 1000, [24, 48]),
    (10, 8, 1000, [64, 88]),
];

impl Trace {
    pub fn generated() -> Self {
        let mut dice = fastrand::Rng::with_seed(1);
        let machines = NODES.iter().flat_map(|row| std::iter::repeat_n(row, row.0));
        let nodes = machines.enumerate().map(|(number, &(_, cores, gib, cards, model))| Machine {
            name: format!("node-{number:03}"),
            cpu: cores * 1000,
            memory: gib * 1024,
            cards,
            model: model.into(),
        });
        let requests = PODS.iter().flat_map(|row| std::iter::repeat_n(row, row.0));
        let pods = requests.enumerate().map(|(number, &(_, cards, share, [least, most]))| {
            let cores = least + (most - least) * dice.u32(0..=2) / 2;
            (
                format!("pod-{number:04}"),
                Shape { cpu: cores * 1000, memory: cores * 3072, cards, share, models: Vec::new() },
            )
        });
        Self::new(nodes.collect(), pods)
    }
}
