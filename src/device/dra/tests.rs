use std::collections::BTreeMap;

use fastrand::Rng;
use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::expression::Expression;
use super::objects::WrittenDevice;
use super::{CLAIMS, CLASSES, Claim, Dra, SLICES};
use crate::device::{Codecs, NodeData};
use crate::engine::{ClaimProposal, Engine};
use crate::k8s::objects::Pod;
use crate::model::Memory;

const DRIVER: &str = "gpu.nvidia.com";
const ROOT: &str = "resource.kubernetes.io/pcieRoot";

fn answer(expression: &str) -> Option<bool> {
    let attributes = json!({
        "productName": {"string": "NVIDIA A100"}, "minor": {"int": 3}, "healthy": {"bool": false},
        "cuda": {"version": "8.0.0"}, "beta": {"version": "1.0.0-rc1"}, "numa": {"ints": [0]}, ROOT: {"string": "pci0"},
    });
    let written = json!({"name": "gpu-3", "attributes": attributes, "capacity": {"memory": {"value": "40Gi"}}});
    let device = serde_json::from_value::<WrittenDevice>(written)
        .unwrap()
        .read(&DRIVER.into(), &"oak".into());
    let text = expression
        .replace("A.", "device.attributes['gpu.nvidia.com'].")
        .replace("C.", "device.capacity['gpu.nvidia.com'].");
    Expression::all([&Expression::new(&text)], &device)
}

#[test]
fn selectors_are_evaluated_as_kubernetes_does_or_not_at_all() {
    for (expression, expected) in [
        ("device.driver == 'gpu.nvidia.com' && A.minor in [1, 3] && !A.healthy", Some(true)),
        ("device.driver == 'other' && A.absent == 1", Some(false)),
        ("A.productName.lowerAscii().matches('^.*a100.*$')", Some(true)),
        (
            "has(A.productName) && ['h100'].exists(t, A.productName.lowerAscii().contains(t))",
            Some(false),
        ),
        ("!has(A.uuid) || !(A.uuid in ['a'])", Some(true)),
        (
            "C.memory.compareTo(quantity('40960Mi')) == 0 && C.memory == quantity('40Gi')",
            Some(true),
        ),
        (
            "C.memory.isGreaterThan(quantity('40Gi')) || C.memory.isLessThan(quantity('1G'))",
            Some(false),
        ),
        ("A.cuda.isGreaterThan(semver('7.10.0')) && A.cuda.major() == 8", Some(true)),
        ("cel.bind(g, device.attributes['gpu.nvidia.com'], g.minor == 3)", Some(true)),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'", Some(true)),
        ("has(device.attributes['dra.net'].rdma)", Some(false)),
        ("A.?absent.orValue(1) == 1 && !device.allowMultipleAllocations", Some(true)),
        ("'dra.net' in device.attributes && !has(device.attributes['dra.net'].rdma)", Some(false)),
        ("A.absent == 1", None),
        ("A.beta != semver('1.0.0')", None),
        ("A.numa != 0", None),
        ("C.memory.isGreaterThan(quantity('1500m'))", None),
        ("C.memory.asApproximateFloat() > 1.0", None),
        ("A.minor", None),
        ("A.minor ==", None),
        ("", None),
    ] {
        assert_eq!(answer(expression), expected, "{expression}");
    }
}

#[test]
fn the_deepest_expressions_end_with_or_without_an_answer() {
    let sum = |terms: usize| format!("{} > 0", vec!["1"; terms].join("+"));
    let nested = |depth: usize| format!("{}true{}", "(".repeat(depth), ")".repeat(depth));
    let loops =
        (0..8).fold("true".to_owned(), |inner, _| format!("[1,2,3,4,5,6,7,8,9].all(x, {inner})"));
    assert_eq!([sum(30), nested(30)].map(|it| answer(&it)), [Some(true); 2]);
    assert_eq!([sum(128), sum(5000), nested(5000), loops].map(|it| answer(&it)), [None; 4]);
}

fn set(dra: &mut Dra, kind: &'static str, object: &Value) {
    let key = format!(
        "{}/{}",
        object["metadata"]["namespace"].as_str().unwrap_or(""),
        object["metadata"]["name"].as_str().unwrap()
    );
    dra.set(kind, key.into(), Some(&serde_json::from_value(object.clone()).unwrap()));
}

fn cluster(devices: &[Value], class: &str) -> (Dra, Engine) {
    let mut dra = Dra::new(&[DRIVER.into()]);
    let spec = json!({"driver": DRIVER, "nodeName": "oak", "pool": {"name": "oak", "resourceSliceCount": 1}, "devices": devices});
    set(&mut dra, SLICES, &json!({"metadata": {"name": "oak"}, "spec": spec}));
    set(
        &mut dra,
        CLASSES,
        &json!({"metadata": {"name": "gpu"}, "spec": {"selectors": [{"cel": {"expression": class}}]}}),
    );
    let (node, engine) =
        (serde_json::from_value(json!({"metadata": {"name": "oak"}})).unwrap(), Engine::default());
    let reading = Codecs::default().node(
        NodeData { node: &node, device_info: None },
        &Default::default(),
        &Default::default(),
    );
    let reading = dra.amend(&node, &Default::default(), reading);
    engine.set_node(&"oak".into(), reading.node, reading.links, None);
    engine.set_ready(true);
    (dra, engine)
}

#[test]
fn a_share_is_rounded_and_completed_by_the_devices_policy() {
    let memory = json!({"value": "16Gi", "requestPolicy": {"default": "16Gi", "validRange": {"min": "1Gi", "step": "512Mi"}}});
    let cores = json!({"value": "100", "requestPolicy": {"default": "50", "validValues": ["25", "50", "100"]}});
    let device = json!({"name": "gpu-0", "allowMultipleAllocations": true, "capacity": {"memory": memory, "cores": cores}});
    let (mut dra, _) = cluster(&[device], "true");

    for (asked, expected) in [
        (json!({}), (Memory::Percent(100), 50)),
        (json!({"memory": "1Mi", "cores": "26"}), (Memory::MiB(1024), 50)),
        (json!({"memory": "1025Mi", "cores": 10}), (Memory::MiB(1536), 25)),
    ] {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "capacity": {"requests": asked}}});
        let pod = claiming(&mut dra, &json!({"requests": [request]}));
        let container = dra.claimed(&pod, &[]).alternatives[0].containers[0];
        assert_eq!((container.memory, container.cores), expected);
    }
}

/// A pod with one claim of this spec.
fn claiming(dra: &mut Dra, devices: &Value) -> Pod {
    let metadata = json!({"namespace": "default", "name": "ant"});
    set(dra, CLAIMS, &json!({"metadata": metadata, "spec": {"devices": devices}}));
    let claims = json!([{"name": "a", "resourceClaimName": "ant"}]);
    serde_json::from_value(json!({"metadata": metadata, "spec": {"resourceClaims": claims}}))
        .unwrap()
}

#[test]
fn no_room_is_made_on_our_own_reading_of_a_claim_that_we_cannot_fully_judge() {
    let device = json!({"name": "gpu-0", "capacity": {"memory": {"value": "16Gi"}}});
    let (mut dra, _) = cluster(&[device], "true");
    let request = |name: &str, mut more: Value| {
        more["deviceClassName"] = json!("gpu");
        json!({"name": name, "exactly": more})
    };
    let selecting =
        |at: usize| request("a", json!({"selectors": [{"cel": {"expression": SELECTORS[at].0}}]}));
    let two = [request("a", json!({})), request("b", json!({}))];
    for (devices, expected) in [
        (json!({"requests": [selecting(1)]}), true),
        (json!({"requests": two, "constraints": [{"matchAttribute": ROOT}]}), true),
        (json!({"requests": [selecting(6)]}), false),
        (json!({"requests": [request("a", json!({"allocationMode": "All"}))]}), false),
        (
            json!({"requests": [request("a", json!({"capacity": {"requests": {"lanes": 1}}}))]}),
            false,
        ),
        (json!({"requests": two, "constraints": [{"distinctAttribute": ROOT}]}), false),
        (
            json!({"requests": two, "constraints": [{"requests": ["a"], "matchAttribute": ROOT}]}),
            false,
        ),
    ] {
        let pod = claiming(&mut dra, &devices);
        assert_eq!(dra.claimed(&pod, &[]).is_complete, expected, "{devices}");
    }
}

#[test]
fn a_nodes_cards_are_reviewed_whatever_other_named_devices_come_before_them() {
    let mut dra = Dra::new(&["dra.net".into(), DRIVER.into()]);
    let all = [("dra.net", "eth0"), (DRIVER, "gpu-0")];
    for (driver, device) in all {
        let spec = json!({"driver": driver, "nodeName": "oak", "pool": {"name": "oak"}, "devices": [{"name": device}]});
        set(&mut dra, SLICES, &json!({"metadata": {"name": driver}, "spec": spec}));
    }
    let results = all.map(|(driver, device)| json!({"request": "a", "driver": driver, "pool": "oak", "device": device}));
    let claim = json!({"metadata": {"name": "ant"}, "status": {"allocation": {"devices": {"results": results}}}});
    let claim = Claim::read(&serde_json::from_value(claim).unwrap());
    let pick = dra.pick(&claim, Some(&Pod::default())).unwrap().unwrap();
    assert_eq!(Vec::from_iter(pick.allocation.grants.iter().map(|it| &*it.card)), ["gpu-0"]);
}

/// A device as the property test knows it, with no help from the code under test.
#[derive(Clone, Debug)]
struct Truth {
    number: usize,
    model: &'static str,
    gib: u64,
    root: usize,
    is_tainted: bool,
    has_counters: bool,
    is_shareable: bool,
    used_gib: u64,
}

type Test = fn(&Truth) -> bool;

/// The last has a function that toposched does not know.
const SELECTORS: [(&str, Test); 7] = [
    ("true", |_| true),
    ("device.driver == 'gpu.nvidia.com'", |_| true),
    ("device.attributes['gpu.nvidia.com'].productName.lowerAscii().startsWith('a')", |it| {
        it.model == "A100"
    }),
    ("device.attributes['gpu.nvidia.com'].uuid in ['GPU-1', 'GPU-2', 'GPU-5', 'GPU-6']", |it| {
        [1, 2, 5, 6].contains(&it.number)
    }),
    ("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) >= 0", |it| {
        it.gib >= 20
    }),
    ("device.attributes['resource.kubernetes.io'].pcieRoot != 'pci0'", |it| it.root != 0),
    ("device.capacity['gpu.nvidia.com'].memory.asInteger() < 20000000000", |it| it.gib < 20),
];

#[derive(Debug)]
struct Wanted {
    selector: usize,
    count: usize,
    gib: Option<u64>,
    tolerates: bool,
}

impl Truth {
    fn written(&self) -> Value {
        let attributes = json!({
            "uuid": {"string": format!("GPU-{}", self.number)}, "productName": {"string": self.model},
            ROOT: {"string": format!("pci{}", self.root)},
        });
        json!({
            "name": format!("gpu-{}", self.number), "attributes": attributes,
            "capacity": {"memory": {"value": format!("{}Gi", self.gib)}},
            "allowMultipleAllocations": self.is_shareable,
            "taints": Vec::from_iter(self.is_tainted.then(|| json!({"key": "sick", "effect": "NoSchedule"}))),
            "consumesCounters": Vec::from_iter(self.has_counters.then(|| json!({"counterSet": "set"}))),
        })
    }

    fn consumed_by(&self, wanted: &Wanted) -> u64 {
        wanted.gib.filter(|_| self.is_shareable).unwrap_or(self.gib)
    }

    fn serves(&self, wanted: &Wanted, class: usize) -> bool {
        SELECTORS[class].1(self)
            && SELECTORS[wanted.selector].1(self)
            && (wanted.tolerates || !self.is_tainted)
            && wanted.gib <= Some(self.gib)
            && self.used_gib + self.consumed_by(wanted) <= self.gib
    }
}

/// The devices with these cards taken, if the claim allows that. `matched` requests share a root.
fn allocate(
    devices: &[Truth],
    cards: &[(usize, usize)],
    requests: &[Wanted],
    class: usize,
    matched: &[usize],
) -> Option<Vec<Truth>> {
    let mut after = devices.to_vec();
    for &(request, card) in cards {
        after[card].serves(&requests[request], class).then_some(())?;
        after[card].used_gib += after[card].consumed_by(&requests[request]);
    }
    let roots = Vec::from_iter(
        cards.iter().filter(|it| matched.contains(&it.0)).map(|it| devices[it.1].root),
    );
    roots.iter().all(|root| *root == roots[0]).then_some(after)
}

#[test]
fn every_swap_satisfies_the_claim() {
    let mut outcomes = BTreeMap::<&str, usize>::new();
    for seed in 0..300 {
        let mut dice = Rng::with_seed(seed);
        let (shares, class) = (dice.usize(..3), dice.choice([0, 1, 1, 1, 4, 6]).unwrap());
        let device = |number| Truth {
            number,
            model: dice.choice(["A100", "A100", "H100"]).unwrap(),
            gib: dice.choice([16, 40, 40]).unwrap(),
            root: dice.usize(..3),
            is_tainted: dice.usize(..8) == 0,
            has_counters: dice.usize(..10) == 0,
            is_shareable: dice.usize(..2) < shares,
            used_gib: 0,
        };
        let mut devices = Vec::from_iter((0..8).map(device));
        let (dra, engine) =
            cluster(&Vec::from_iter(devices.iter().map(Truth::written)), SELECTORS[class].0);
        for number in 0..6 {
            let wanted = |_| Wanted {
                selector: dice.usize(..10).saturating_sub(3),
                count: dice.usize(1..=2),
                gib: dice.choice([None, Some(4), Some(20)]).unwrap(),
                tolerates: dice.bool(),
            };
            let requests = Vec::from_iter((0..1 + number % 2).map(wanted));
            let matched: &[usize] = dice.choice([&[][..], &[], &[0], &[0, 1]]).unwrap();
            let places = requests.iter().enumerate().flat_map(|(at, it)| vec![at; it.count]);
            let any = |_| Vec::from_iter(places.clone().map(|request| (request, dice.usize(..8))));
            let is_valid =
                |cards: &Vec<_>| allocate(&devices, cards, &requests, class, matched).is_some();
            let Some(picked) = (0..200).map(any).find(is_valid) else { continue };

            let request = |(at, it): (usize, &Wanted)| {
                let capacity = Value::from_iter(it.gib.map(|gib| ("memory", format!("{gib}Gi"))));
                let exactly = json!({
                    "deviceClassName": "gpu", "count": it.count, "capacity": {"requests": capacity},
                    "selectors": [{"cel": {"expression": SELECTORS[it.selector].0}}],
                    "tolerations": Vec::from_iter(it.tolerates.then(|| json!({"key": "sick", "operator": "Exists"}))),
                });
                json!({"name": format!("r{at}"), "exactly": exactly})
            };
            let result = |&(request, card): &(usize, usize)| {
                let mut result = json!({"request": format!("r{request}"), "driver": DRIVER, "pool": "oak", "device": format!("gpu-{card}")});
                if devices[card].is_shareable {
                    result["consumedCapacity"] = json!({"memory": format!("{}Gi", devices[card].consumed_by(&requests[request]))});
                }
                result
            };
            let names = Vec::from_iter(matched.iter().map(|at| format!("r{at}")));
            let constraints = Vec::from_iter(
                (!names.is_empty()).then(|| json!({"requests": names, "matchAttribute": ROOT})),
            );
            let mut claim = json!({
                "metadata": {"name": format!("claim-{number}")},
                "spec": {"devices": {"requests": Vec::from_iter(requests.iter().enumerate().map(request)), "constraints": constraints}},
                "status": {"allocation": {"devices": {"results": Vec::from_iter(picked.iter().map(result))}}},
            });
            let read = |claim: &Value| {
                Claim::read(&serde_json::from_value::<DynamicObject>(claim.clone()).unwrap())
            };
            let pick = dra.pick(&read(&claim), Some(&Pod::default())).unwrap().unwrap();
            let proposal = ClaimProposal {
                picked: &pick.allocation,
                resource_version: 1,
                alternatives: &pick.alternatives,
                with_cards: &|cards| pick.with_cards(cards),
                pod: None,
                dry_run: false,
            };
            let cards = engine
                .allow_claim(&proposal)
                .unwrap_or_else(|error| panic!("seed {seed}: a sound pick is denied: {error}"));
            assert_eq!(
                engine.allow_claim(&proposal),
                Ok(cards.clone()),
                "seed {seed}: a repeated call differs"
            );
            let patch: json_patch::Patch =
                serde_json::from_value(pick.patch(&cards).into()).unwrap();
            json_patch::patch(&mut claim, &patch).unwrap();

            let results = claim["status"]["allocation"]["devices"]["results"].as_array().unwrap();
            let stored = |(&(request, _), result): (&(usize, usize), &Value)| {
                (request, result["device"].as_str().unwrap()[4..].parse().unwrap())
            };
            let stored = Vec::from_iter(picked.iter().zip(results).map(stored));
            assert_eq!(
                *results,
                Vec::from_iter(stored.iter().map(result)),
                "seed {seed}: what a result consumes is wrong"
            );
            for ((_, old), (_, new)) in picked.iter().zip(&stored).filter(|(old, new)| old != new) {
                assert!(
                    !devices[*old].has_counters && !devices[*new].has_counters,
                    "seed {seed}: counters were swapped"
                );
            }
            devices = allocate(&devices, &stored, &requests, class, matched).unwrap_or_else(|| {
                panic!("seed {seed}: {requests:?} does not allow {stored:?} of {devices:?}")
            });
            let (confirmed, allowed) = (read(&claim), pick.with_cards(&cards));
            let mut recorded = dra.allocation_of(&confirmed).unwrap();
            engine.set_claim(&confirmed.reference.uid, 2, Some(recorded.clone()));
            recorded.grants.retain(|grant| !allowed.grants.contains(grant));
            assert_eq!(
                recorded.grants,
                [],
                "seed {seed}: the watch shows other grants than were held"
            );
            *outcomes.entry(if stored == picked { "kept" } else { "swapped" }).or_default() += 1;
        }
    }
    assert!(outcomes["swapped"] > 300 && outcomes["kept"] > 100, "{outcomes:?}");
}
