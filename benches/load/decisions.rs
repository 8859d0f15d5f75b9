//! How long one pod's decision takes on a busy cluster, and how much memory the extender needs.

use crate::contender::{Contender, Running, node_names, plain_node};
use crate::harness::control_plane::ControlPlane;
use crate::harness::*;
use crate::{percentile, report};

const TIMED_PODS: usize = 100;
/// HAMi runs only on clusters up to this size, which keeps a run short.
const HAMI_LIMIT: usize = 1000;

pub async fn run(plane: &ControlPlane, sizes: &[u16], rival: Option<Contender>, runs: u8) {
    let (api, mut dice, mut created) = (plane.api().await, fastrand::Rng::with_seed(1), 0);
    for size in
        sizes.iter().map(|&size| usize::from(size)).collect::<std::collections::BTreeSet<_>>()
    {
        let mut nodes = node_names(size);
        for batch in nodes[created..].chunks(100) {
            api.create_all(NODES, batch.iter().map(|name| plain_node(name))).await;
            api.create_all(PODS, batch.iter().flat_map(|node| residents(node, &mut dice))).await;
        }
        created = size;
        dice.shuffle(&mut nodes);
        let rival = rival
            .clone()
            .filter(|rival| size <= HAMI_LIMIT || !matches!(rival, Contender::Hami(_)));
        let contenders: Vec<_> =
            [Contender::Toposched, Contender::Echo].into_iter().chain(rival).collect();
        let mut results = vec![Vec::new(); contenders.len()];
        for _ in 0..runs {
            for (contender, results) in contenders.iter().zip(&mut results) {
                let running = contender.start(plane, &nodes).await;
                let mut times = Vec::new();
                for novelty in [Novelty::CardsAndCpu, Novelty::Cpu, Novelty::None] {
                    times.extend(time(&api, &running, &nodes, novelty).await);
                }
                times.push(running.memory());
                results.push(times.try_into().unwrap());
            }
        }
        for (contender, results) in contenders.iter().zip(&results) {
            let labels = [
                "new slice size, median ms",
                "new slice size, p99 ms",
                "new CPU request, median ms",
                "new CPU request, p99 ms",
                "recurring, median ms",
                "recurring, p99 ms",
                "resident MB",
            ];
            report(&format!("{}, {size} nodes", contender.name()), labels, results);
        }
    }
}

/// Ten running pods of random sizes, so that no two nodes are in the same state.
fn residents(node: &str, dice: &mut fastrand::Rng) -> Vec<Value> {
    let shared = dice.usize(2..=3);
    let resident = |number: usize| {
        let (card, memory, cores) = match number < 2 && dice.bool() {
            true => (7 - number, 24_000, 100),
            false => (number % shared, dice.u32(1000..=4400), dice.u32(0..=18)),
        };
        let limits = slice(memory).and("nvidia.com/gpucores", cores).and("cpu", dice.u32(1..=8));
        (pod(&format!("{node}-{number}"), limits).with("nodeName", json!(node)))
            .annotated(ALLOCATED, &format!("{node}-{card},NVIDIA,{memory},{cores}:;"))
            .annotated("hami.io/vgpu-node", node)
            .labelled("hami.io/vgpu-node", node)
    };
    (0..10).map(resident).collect()
}

/// In what each pod's request differs from all earlier ones.
#[derive(Clone, Copy, PartialEq)]
enum Novelty {
    CardsAndCpu,
    Cpu,
    None,
}

/// Median and p99 in ms.
async fn time(api: &Api, running: &Running, nodes: &[String], novelty: Novelty) -> [f64; 2] {
    let arrival = |number: usize| {
        let limits = match novelty {
            Novelty::CardsAndCpu => slice(2001 + 100 * number as u32),
            _ => [slice(3000), slice(6000), slice(12_000), whole(1), whole(2)][number % 5].clone(),
        };
        let cpu = if novelty == Novelty::None { 4000 } else { 4001 + number };
        pod(&format!("timed-{number}"), limits.and("cpu", format!("{cpu}m")))
    };
    let pods = api.create_all(PODS, (0..TIMED_PODS).map(arrival)).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    let mut times = Vec::new();
    for pod in &pods {
        let (mut time, mut reply) =
            running.call("filter", &json!({"Pod": pod, "NodeNames": nodes})).await;
        let passed = reply["NodeNames"].take();
        assert!(passed[0].is_string(), "{reply}");
        // As the scheduler does. HAMi's filter leaves one node.
        if passed[1].is_string() {
            let (more, scores) =
                running.call("prioritize", &json!({"Pod": pod, "NodeNames": passed})).await;
            assert!(scores.is_array(), "{scores}");
            time += more;
        }
        times.push(time.as_secs_f64() * 1000.0);
    }
    for pod in &pods {
        api.delete_all(&format!("{PODS}/{}", name(pod))).await;
    }
    [50, 99].map(|percent| percentile(times.iter().copied(), percent))
}
