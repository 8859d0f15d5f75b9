//! Random gangs of unlike members under the real kube-scheduler, against a search of every layout.
//! `GANG_SEEDS=200` runs more.

use fastrand::Rng;

use super::filters::{local_volume, offering};
use super::{LEVEL, holds, member, use_rack_labels};
use crate::harness::*;

/// The last two are tainted and old.
const NODES: [&str; 5] = ["a1", "a2", "b1", "b2", "b3"];
const RESOURCES: [&str; 4] = ["nvidia.com/gpu", "cpu", "example.com/nic", "ephemeral-storage"];
const CAPACITY: [[usize; 4]; 5] =
    [[2, 8, 1, 4], [4, 4, 2, 4], [2, 8, 0, 8], [4, 8, 2, 2], [1, 6, 1, 8]];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Debug)]
struct Member {
    wants: [usize; 4],
    has_port: bool,
    tolerates: bool,
    shuns_old: bool,
    rack: Option<char>,
    volume: Option<usize>,
    role: u8,
    /// No pod of this role may share its node.
    shuns_role: Option<u8>,
    /// It stays in the rack of the other members of its role that have this rule.
    keeps_to_role: bool,
}

impl Member {
    fn random(dice: &mut Rng) -> Self {
        let mut one_in = |times: u8| dice.u8(..times) == 0;
        let [has_port, tolerates, shuns_old, racked, stores, shuns, keeps_to_role] =
            [5, 2, 5, 6, 7, 5, 6].map(&mut one_in);
        Self {
            wants: [dice.usize(1..=2), dice.usize(..=5), dice.usize(..3) / 2, dice.usize(..=3)],
            has_port,
            tolerates,
            shuns_old,
            rack: dice.choice(['a', 'b']).filter(|_| racked),
            volume: stores.then(|| dice.usize(..NODES.len())),
            role: dice.u8(..2),
            shuns_role: shuns.then(|| dice.u8(..2)),
            keeps_to_role,
        }
    }

    fn may_go(&self, node: usize) -> bool {
        (node != 3 || self.tolerates)
            && !(node == 4 && self.shuns_old)
            && self.rack.is_none_or(|own| own == rack(node))
            && self.volume.is_none_or(|own| own == node)
    }

    async fn manifest(&self, bed: &Testbed, gang: &str, rank: usize, size: usize) -> Value {
        let limits = RESOURCES.iter().zip(self.wants).filter(|(_, amount)| *amount > 0);
        let mut pod =
            member(gang, rank, size, limits.map(|(name, amount)| (*name, amount)).collect());
        let term = |label: &str, role: u8, key: &str| json!({REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {label: format!("{gang}-{role}")}}}]});
        let not_old = json!({REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}]}});
        let spec = &mut pod["spec"];
        spec["affinity"] = json!({
            "nodeAffinity": self.shuns_old.then_some(not_old),
            "podAntiAffinity": self.shuns_role.map(|role| term("role", role, "kubernetes.io/hostname")),
            "podAffinity": self.keeps_to_role.then(|| term("close", self.role, "rack")),
        });
        spec["containers"][0]["ports"] =
            json!(self.has_port.then(|| [json!({"containerPort": 80, "hostPort": 80})]));
        spec["tolerations"] =
            json!(self.tolerates.then(|| [json!({"key": "team", "operator": "Exists"})]));
        spec["nodeSelector"] = json!(self.rack.map(|rack| json!({"rack": rack})));
        if let Some(node) = self.volume {
            spec["volumes"] = local_volume(bed, NODES[node]).await;
        }
        let role = format!("{gang}-{}", self.role);
        pod.labelled("role", &role).labelled("close", if self.keeps_to_role { &role } else { "" })
    }
}

fn rack(node: usize) -> char {
    NODES[node].chars().next().unwrap()
}

fn is_valid(members: &[Member], layout: &[usize], in_one_rack: bool) -> bool {
    let placed = || members.iter().zip(layout.iter().copied());
    let has_room = |node: usize, resource: usize| {
        let here = placed().filter(|(_, there)| *there == node);
        here.map(|(member, _)| member.wants[resource]).sum::<usize>() <= CAPACITY[node][resource]
    };
    let get_on = |(a, x): (&Member, usize), (b, y): (&Member, usize)| {
        let clash = (a.has_port && b.has_port) || a.shuns_role == Some(b.role);
        let together = in_one_rack || (a.keeps_to_role && b.keeps_to_role && a.role == b.role);
        std::ptr::eq(a, b) || (!(clash && x == y) && (!together || rack(x) == rack(y)))
    };
    placed().all(|(member, node)| {
        member.may_go(node)
            && (0..RESOURCES.len()).all(|resource| has_room(node, resource))
            && placed().all(|other| get_on((member, node), other))
    })
}

#[tokio::test]
async fn a_gang_starts_whole_if_any_layout_exists_and_else_binds_nothing() {
    let machine = |(name, capacity): (&str, [usize; 4])| {
        let listed = RESOURCES.iter().zip(capacity).skip(1).filter(|(_, amount)| *amount > 0);
        let node = node(name, capacity[0], 20_000).labelled("rack", &name[..1]);
        listed.fold(node, |node, (resource, amount)| offering(node, resource, amount))
    };
    let mut nodes: Vec<Value> = NODES.into_iter().zip(CAPACITY).map(machine).collect();
    nodes[3]["spec"]["taints"] = json!([{"key": "team", "effect": "NoSchedule"}]);
    nodes[4]["metadata"]["labels"]["old"] = json!("yes");
    let mut bed = testbed!(nodes);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
    use_rack_labels(&bed).await;
    for node in NODES {
        local_volume(&bed, node).await;
    }
    bed.start_scheduler();
    let (seeds, mut started) =
        (std::env::var("GANG_SEEDS").map_or(30, |it| it.parse().unwrap()), 0);
    for seed in 0..seeds {
        let (dice, gang) = (&mut Rng::with_seed(seed), format!("g{seed}"));
        let (size, in_one_rack) = (dice.usize(2..=5), dice.u8(..3) == 0);
        let members: Vec<Member> = (0..size).map(|_| Member::random(dice)).collect();
        println!("seed {seed}, in one rack: {in_one_rack}, {members:?}");
        // Every pod exists before the scheduler sees the first, as when Kueue admits a group.
        for (rank, member) in members.iter().enumerate() {
            let pod = member
                .manifest(&bed, &gang, rank, size)
                .await
                .annotated(LEVEL, if in_one_rack { "rack" } else { "" });
            bed.create(pod.with("schedulingGates", json!([{"name": "example.com/all"}]))).await;
        }
        bed.wait_until_pod_is_seen(&format!("{gang}-{}", size - 1)).await;
        for rank in 0..size {
            bed.api
                .patch(&format!("{PODS}/{gang}-{rank}"), json!({"spec": {"schedulingGates": null}}))
                .await;
        }
        let layout = |code: usize| {
            (0..size as u32)
                .map(|rank| code / NODES.len().pow(rank) % NODES.len())
                .collect::<Vec<_>>()
        };
        if (0..NODES.len().pow(size as u32))
            .any(|code| is_valid(&members, &layout(code), in_one_rack))
        {
            let racks: std::collections::BTreeSet<char> =
                super::racks_by_rank(&bed, &gang, size).await.chars().collect();
            assert!(racks.len() == 1 || !in_one_rack);
            started += 1;
        } else {
            let is_tried = |pod: &Value| {
                pod["spec"]["nodeName"].is_string()
                    || pod["status"]["conditions"][0]["reason"] == "Unschedulable"
            };
            eventually("every member to be tried", async || {
                bed.api.list(PODS).await.iter().all(is_tried)
            })
            .await;
            assert_eq!(holds(&bed).await, [] as [Value; 0], "seed {seed}");
        }
        bed.check().await;
        bed.api.delete_all(PODS).await;
        eventually("free nodes", async || holds(&bed).await.is_empty()).await;
    }
    assert!((seeds / 4..seeds * 9 / 10).contains(&started), "{started} gangs started");
    bed.finish().await;
}
