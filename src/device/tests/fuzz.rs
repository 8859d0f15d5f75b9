//! Feeds every parser of users' text with mutations of good input. `FUZZ_ROUNDS` runs it longer.

use super::*;
use crate::engine::Engine;
use crate::k8s::objects::Quantity;
use crate::topology::{Hostlists, Matrix};

const SHARDS: [&str; 24] = [
    "",
    " ",
    "\t",
    "\n",
    ",",
    ";",
    ":",
    "-",
    "[",
    "]",
    "{",
    "\"",
    "0",
    "-1",
    "4294967295",
    "18446744073709551615",
    "9e99",
    "é",
    "\u{1b}[4m",
    "X",
    "NV0",
    "GPU1",
    "N/A",
    ": |\n",
];

fn mutate(text: &str, dice: &mut fastrand::Rng) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..dice.usize(1..4) {
        let start = dice.usize(..=chars.len());
        let end = chars.len().min(start + dice.usize(..6));
        let copied: String = chars[dice.usize(..=start)..start].iter().collect();
        let shard = if dice.u8(..8) == 0 { &*copied } else { dice.choice(SHARDS).unwrap() };
        chars.splice(start..end, shard.chars());
    }
    chars.into_iter().collect()
}

/// `accepts` must also hold for some mutations, or they would all die at the first check.
fn fuzz(seeds: &[&str], accepts: impl Fn(&str) -> bool) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let mut dice = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..rounds {
        let text = mutate(dice.choice(seeds).unwrap(), &mut dice);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| accepts(&text)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on {text:?}")));
    }
    assert!(accepted > 0 && accepted < rounds, "{accepted} of {rounds}");
}

#[test]
fn a_matrix_that_is_accepted_reads_back_the_same() {
    let seeds = [
        "\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\nGPU0\t X \tNV4\tPIX\t0-7\t0\nGPU1\tNV4\t X \tSYS\t8-15\t1\nNIC0\tPIX\tSYS\t X\n",
        "NPU3 NPU5\nNPU3 X HCCS_SW\nNPU5 HCCS_SW X\n",
    ];
    fuzz(&seeds, |text| {
        Matrix::parse(text)
            .inspect(|matrix| assert_eq!(Matrix::parse(&matrix.to_string()).as_ref(), Ok(matrix)))
            .is_ok()
    });
}

#[test]
fn a_hostlist_expands_to_names_within_the_limit() {
    fuzz(&["gpu-[01-08,12]", "r[1-2]n[1-3],spare"], |text| {
        let is_name = |name: &String| name.len() <= 253 && !name.contains(['[', ']', ',', ' ']);
        Hostlists::default()
            .expand(text)
            .inspect(|names| assert!(names.len() <= 100_000 && names.iter().all(is_name)))
            .is_ok()
    });
}

#[test]
fn a_topology_is_read_or_refused() {
    let seed = "levels: [{name: a}, {name: b}]\ngroups:\n- {name: s, level: a}\n- {name: r, level: b, parent: s, nodes: ['n[1-2]']}\nmachines:\n- nodes: n1\n  matrix: |\n      GPU0\n    GPU0 X\n";
    fuzz(&[seed], |text| Topology::parse(text).is_ok());
}

#[test]
fn a_quantity_reads_alike_strictly_and_leniently() {
    fuzz(&["16Gi", "1.5e3", "+3k", "250m"], |text| {
        let quantity: Quantity = serde_json::from_value(json!(text)).unwrap();
        quantity.whole().inspect(|&whole| assert_eq!(quantity.lenient(0), whole)).is_ok()
    });
}

#[test]
fn annotations_of_pods_and_nodes_are_read_or_refused() {
    let annotations = [
        "hami.io/vgpu-devices-allocated=a,NVIDIA,1000,10:b,NVIDIA,5,0:;",
        "hami.io/device-scoring-weights=slot=1,core=1,memory=3",
        "hami.io/bind-time=1790000000",
        "hami.io/node-nvidia-register=a,10,24000,100,NVIDIA-A10,0,true:b,10,24000,100,NVIDIA-A10,1,true:",
        r#"hami.io/node-nvidia-register=[{"id":"a","index":1,"count":10,"devmem":9,"devcore":100,"health":true}]"#,
        r#"baseDeviceInfos={"Ascend910-0":{"DeviceID":1},"Ascend910-1":{}}"#,
        r#"metax-tech.com/node-gpu-devices=[{"uuid":"a","totalDevCount":16,"totalVRam":9,"linkZone":1}]"#,
        r#"metax-tech.com/gpu-devices-allocated=[[{"uuid":"a","compute":1,"vRam":9}]]"#,
        "huawei.com/Ascend910=Ascend910-0,Ascend910-1",
        "huawei.com/npu-core=3-vir04_3c",
        "predicate-time=1790000000000000000",
        "toposched.io/gang-size=4",
        "toposched.io/group-cards=16",
        "hccl/rankIndex=3",
        "volcano.sh/task-index=3",
        "jobset.sigs.k8s.io/job-index=3",
    ];
    let (codecs, engine) = (Codecs::default(), Engine::default());
    engine.set_ready(true);
    for (key, seed) in annotations.map(|pair| pair.split_once('=').unwrap()) {
        let mut dice = fastrand::Rng::with_seed(1);
        let rounds =
            std::env::var("FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse::<usize>().unwrap() / 25);
        for annotations in
            (0..rounds).map(|_| json!({"toposched.io/gang": "a", key: mutate(seed, &mut dice)}))
        {
            let reading = node(annotations.clone());
            assert!(reading.node.closed.is_none() || reading.data_error.is_some(), "{annotations}");
            for resource in [
                "nvidia.com/gpu",
                "huawei.com/Ascend910",
                "huawei.com/npu-core",
                "metax-tech.com/sgpu",
            ] {
                let pod = pod(
                    json!({"nodeName": "oak", "containers": [container(json!({resource: 4}))]}),
                    annotations.clone(),
                );
                assert!(
                    !codecs.bound(&pod, Timestamp::UNIX_EPOCH).unwrap().bound.records.is_empty()
                );
                let outcome = codecs
                    .request(&pod, &Default::default())
                    .map(|request| engine.filter(&pod.reference(), &request, &["oak"]));
                assert!(
                    !matches!(outcome, Ok(Ok(refusals)) if refusals[0].is_none()),
                    "{annotations}"
                );
            }
        }
    }
}
