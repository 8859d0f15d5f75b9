use super::explain_on;
use crate::harness::*;

/// Three nodes of four cards.
fn cluster() -> Value {
    dump(["oak", "elm", "fir"].map(|name| node(name, 4, 8000)), [], [])
}

fn workloads(pods: u32) -> Vec<Value> {
    let template = json!({"spec": {"containers": [container("main", whole(4))]}});
    let job = json!({"parallelism": pods, "completionMode": "Indexed", "template": template});
    let worker = |replicas: u32| json!({"replicas": replicas, "template": template});
    let groups = [
        worker(0).and("minReplicas", 1),
        worker(9).and("maxReplicas", pods - 2),
        worker(9).and("suspend", true),
    ];
    let ray = json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": groups});
    let kinds = [
        ("apps/v1", "Deployment", worker(pods)),
        ("apps/v1", "StatefulSet", worker(pods)),
        ("batch/v1", "Job", job.clone()),
        ("ray.io/v1", "RayCluster", ray.clone()),
        ("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray})),
        ("ray.io/v1", "RayService", json!({"rayClusterConfig": ray})),
        ("batch/v1", "CronJob", json!({"jobTemplate": {"spec": job}})),
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            json!({"pytorchReplicaSpecs": {"Master": worker(1), "Worker": worker(pods - 1)}}),
        ),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            json!({"replicatedJobs": [{"name": "w", "replicas": pods, "template": {"spec": {"template": template}}}]}),
        ),
        (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": pods, "workerTemplate": template}}),
        ),
        (
            "batch.volcano.sh/v1alpha1",
            "Job",
            json!({"tasks": [worker(pods).and("name", "worker")]}),
        ),
    ];
    kinds.map(|(api, kind, spec)| json!({"apiVersion": api, "kind": kind, "metadata": {"name": "train"}, "spec": spec})).into()
}

#[test]
fn every_kind_of_workload_is_placed_whole_or_told_how_many_pods_fit() {
    for workload in workloads(3) {
        let explained = explain_on(&cluster(), &workload.to_string()).unwrap()[0].take();
        assert_eq!(explained["summary"], "fits: all 3 pods have a place", "{workload}");
        let nodes: std::collections::BTreeSet<&str> =
            list(&explained["plan"]).iter().map(|placed| text(&placed["node"])).collect();
        assert_eq!(nodes.len(), 3);
    }
    for workload in workloads(4) {
        let explained = explain_on(&cluster(), &workload.to_string()).unwrap()[0].take();
        let is_whole = workload["apiVersion"] == "batch.volcano.sh/v1alpha1"
            || workload["kind"] == "LeaderWorkerSet";
        let (change, placed) = if is_whole {
            ("make the gang 3 pods instead of 4", 0)
        } else {
            ("ask for 3 pods instead of 4", 3)
        };
        assert_eq!(
            (
                text(&explained["verdict"]),
                text(&explained["remedies"][0]["change"]),
                list(&explained["plan"]).len()
            ),
            ("doesNotFit", change, placed),
            "{workload}"
        );
    }
}

#[test]
fn a_volcano_job_starts_if_its_least_number_of_pods_fits() {
    let explain = |least: u32| {
        let job = workloads(5).pop().unwrap().with("minAvailable", json!(least));
        explain_on(&cluster(), &job.to_string()).unwrap()[0].take()
    };
    for (least, placed, starts) in [(2, 3, true), (3, 3, true), (4, 0, false)] {
        let explained = explain(least);
        let says_so = explained["notes"].to_string().contains("It would start");
        assert_eq!((list(&explained["plan"]).len(), says_so), (placed, starts), "{explained}");
    }
}

#[test]
fn a_workloads_remedies_and_verdict_hold_for_all_its_pods() {
    let explain =
        |workload: &Value| explain_on(&cluster(), &workload.to_string()).unwrap()[0].take();
    let deployment = |replicas: u32, spec: Value| json!({"kind": "Deployment", "spec": {"replicas": replicas, "template": {"metadata": {"labels": {"app": "x"}}, "spec": spec}}});
    let of = |limits| json!({"containers": [container("main", limits)]});
    let remedies = explain(&deployment(5, of(whole(3))))["remedies"].take();
    assert_eq!(
        (&remedies[0]["change"], &remedies[1]["change"]),
        (&json!("set nvidia.com/gpu to 2 instead of 3"), &json!("ask for 3 pods instead of 5"))
    );
    assert_eq!(
        explain(&deployment(7, of(whole(3))))["remedies"][1]["change"],
        "set nvidia.com/gpu to 1 instead of 3"
    );

    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}]);
    let spec = of(whole(1)).and(
        "affinity",
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}),
    );
    assert!(
        text(&explain(&deployment(4, spec))["summary"]).starts_with("has room for 3 of its 4 pods")
    );

    let roles = json!({"Launcher": {"template": {"spec": of(json!({"cpu": 500}))}}, "Worker": {"template": {"spec": of(whole(1))}}});
    let explained = explain(&json!({"kind": "MPIJob", "spec": {"mpiReplicaSpecs": roles}}));
    assert_eq!(
        (&explained["verdict"], &explained["refusals"][0]["reason"]),
        (&json!("doesNotFit"), &json!("Cpu"))
    );
}

fn role(replicas: u32, limits: Value) -> Value {
    json!({"replicas": replicas, "template": {"spec": {"containers": [container("main", limits)]}}})
}

fn object(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "train"}, "spec": spec})
}

#[test]
fn pods_with_no_cards_take_their_cpu() {
    let cpu = node("oak", 4, 8000)["status"]["allocatable"]["cpu"].clone();
    let (head, worker) = (json!({"cpu": cpu}), whole(1).and("cpu", cpu));
    let ray = json!({"headGroupSpec": role(1, head.clone()), "workerGroupSpecs": [role(3, worker.clone())]});
    let explained = explain_on(&cluster(), &object("RayCluster", ray).to_string()).unwrap();
    assert!(text(&explained[0]["summary"]).starts_with("has room for 3 of its 4"), "{explained}");

    let both = json!([object("Deployment", role(3, head)), pod("late", worker)]);
    let explained = explain_on(&cluster(), &both.to_string()).unwrap();
    assert_eq!(explained[1]["refusals"][0]["reason"], "Cpu");
}

#[test]
fn a_volcano_job_with_a_launcher_gets_one_answer_in_either_order() {
    let launcher = role(1, json!({"cpu": 1})).and("name", "launcher");
    let workers = role(4, whole(4)).and("name", "worker");
    for tasks in [[&launcher, &workers], [&workers, &launcher]] {
        let explain = |least: u32| {
            let job = object("Job", json!({"tasks": tasks, "minAvailable": least}));
            explain_on(&cluster(), &job.to_string()).unwrap()[0].take()
        };
        let (partial, all) = (explain(4), explain(5));
        assert_eq!(list(&partial["plan"]).len(), 4, "{partial}");
        assert!(partial["notes"].to_string().contains("It would start"), "{partial}");
        assert_eq!(all["plan"], json!([]));
        assert_eq!(all["remedies"][0]["change"], "make the gang 3 pods instead of 4", "{all}");
    }
}

#[test]
fn a_raised_quota_makes_room_for_every_pod() {
    let explain = |hard: Value| {
        let quota = object("ResourceQuota", json!({"hard": hard}))
            .and("metadata", json!({"name": "cards", "namespace": "default"}));
        let cluster = dump([node("oak", 4, 8000)], [], [quota]);
        explain_on(&cluster, &object("Deployment", role(4, slice(2000))).to_string()).unwrap()[0]
            .take()
    };
    let memory = |most: u32| json!({"limits.nvidia.com/gpumem": most.to_string()});
    let advice = |hard| list(&explain(hard)["remedies"]).last().unwrap()["change"].clone();
    let raise = "raise the quota of namespace default by";
    assert_eq!(advice(memory(3000)), format!("{raise} 5000 MiB of card memory"));
    assert_eq!(
        advice(memory(3000).and("limits.nvidia.com/gpucores", "0")),
        format!("{raise} 5000 MiB of card memory and 1 core")
    );
    assert_eq!(explain(memory(7999))["verdict"], "doesNotFit");
    assert_eq!(explain(memory(8000))["verdict"], "fits");
}

#[test]
fn a_pod_may_wait_for_a_node_whose_plugin_has_withdrawn_every_card() {
    for resource in ["nvidia.com/gpu", "metax-tech.com/gpu"] {
        let mut down = bare_node("big", json!({resource: 0}));
        down["status"]["capacity"][resource] = 8.into();
        let cluster = dump([down, bare_node("small", json!({resource: 4}))], [], []);
        let explained =
            explain_on(&cluster, &pod("ant", json!({resource: 8})).to_string()).unwrap();
        assert_eq!(explained[0]["verdict"], "doesNotFit");
        assert!(explained[0]["refusals"].to_string().contains("OutOfService"), "{explained}");
    }
}

#[test]
fn other_templates_and_long_work_queues_are_no_error() {
    let secret = object("SealedSecret", json!({"template": {"type": "Opaque"}}));
    let queue = role(1, whole(1)).and("parallelism", 4).and("completions", 50_000);
    let explained = explain_on(&cluster(), &json!([secret, object("Job", queue)]).to_string());
    assert_eq!(explained.unwrap()[0]["summary"], "fits: all 4 pods have a place");
}

#[test]
fn later_objects_find_the_earlier_ones_placed() {
    let service = json!({"kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": []}});
    let privileged =
        json!([container("main", slice(100)).and("securityContext", json!({"privileged": true}))]);
    let pods = [
        pod("a", whole(4)),
        pod("b", whole(4)),
        pod("c", whole(3)),
        pod("d", whole(2)),
        pod("e", json!({})),
        pod("f", slice(100)).with("containers", privileged),
    ];
    let manifest: String =
        [service].iter().chain(&pods).map(|object| format!("---\n{object}\n")).collect();
    let explained = explain_on(&cluster(), &manifest).unwrap();
    let verdicts: Vec<&str> = list(&explained).iter().map(|one| text(&one["verdict"])).collect();
    assert_eq!(verdicts, ["fits", "fits", "fits", "doesNotFit", "noCards", "denied"]);
}

#[test]
fn an_unknown_kind_of_work_is_not_left_out_in_silence() {
    let (known, misspelt) = (pod("a", whole(1)), pod("b", whole(1)).and("kind", "Pdo"));
    let other = object("TrainJob", json!({"resourcesPerNode": {"limits": whole(8)}}));
    let manifest = format!("{known}\n---\n{misspelt}\n---\n{other}\n---\nkind: Service\n");
    let notes = explain_on(&cluster(), &manifest).unwrap()[0]["notes"].take();
    assert!(text(&notes[0]).ends_with(": Pdo b, TrainJob train."), "{notes}");
}

#[test]
fn a_manifest_reads_the_same_as_people_save_it() {
    let clean = std::fs::read_to_string(repository("examples/pods.yaml")).unwrap();
    let pasted = format!(
        "\u{feff}$ cat pods.yaml\n{}",
        clean.replace(
            "  schedulerName: toposched\n",
            "  schedulerName: toposched\n  tolerations:\n"
        )
    )
    .replace('\n', "\r\n");
    assert_eq!(explain_on(&cluster(), &pasted).unwrap(), explain_on(&cluster(), &clean).unwrap());
}

#[test]
fn a_manifest_that_cannot_be_explained_says_why() {
    for (manifest, why) in [
        ("", "no pod"),
        ("kind: Service", "no pod"),
        ("kind: Pod.", "`Pod.` is not a kind"),
        ("kind: Pod\nspec: [", "line 2"),
        (
            "kind: Deployment\nspec: {replicas: 1000000, template: {spec: {containers: []}}}",
            "from 0 to 10000",
        ),
        (
            "kind: JobSet\nspec: {replicatedJobs: [&j {replicas: 9000, template: {spec: {parallelism: 0, template: {spec: {containers: []}}}}}, *j]}",
            "more than 10000 jobs",
        ),
        ("kind: Deployment\nspec: {template: {}}", "no containers"),
        ("kind: Pod\nspec: {container: []}", "no containers"),
        (
            "kind: Pod\nmetadata: {name: x}\nspec: {containers: [{name: [a]}]}",
            "Pod x: invalid type",
        ),
    ] {
        let error = explain_on(&cluster(), manifest).unwrap_err();
        assert!(error.contains(why), "{manifest}: {error}");
    }
    let error =
        toposched(&["explain", "finetun", "--snapshot=examples/cluster.yaml"], "").unwrap_err();
    assert!(error.contains("did you mean `default/finetune`?"), "{error}");
}

#[test]
fn an_ascend_jobs_own_keys_count_for_its_pods() {
    let atlas = |name: &str| {
        fleet::chips(name, fleet::A910, 8, "module-910b-8").annotated("superPodID", &name[1..2])
    };
    let roles = json!({"Scheduler": role(1, json!({"cpu": 1})), "Worker": role(2, json!({fleet::A910: 8}))});
    let job = object("AscendJob", json!({"replicaSpecs": roles}))
        .and("apiVersion", "mindxdl.gitee.com/v1");
    let job = job.annotated("sp-block", "16").to_string();
    for (nodes, verdict) in [(["n10", "n11"], "fits"), (["n10", "n20"], "doesNotFit")] {
        assert_eq!(
            explain_on(&dump(nodes.map(atlas), [], []), &job).unwrap()[0]["verdict"],
            verdict
        );
    }
}

#[test]
fn a_train_job_is_expanded_with_its_runtime_from_the_manifest_or_the_cluster() {
    let pods =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "node", "image": "x"}]}}}});
    let launcher = pods.clone().labelled("trainer.kubeflow.org/trainjob-ancestor-step", "trainer");
    let jobs =
        json!([{"name": "node", "template": pods}, {"name": "launcher", "template": launcher}]);
    let spec = json!({"mlPolicy": {"mpi": {"runLauncherAsNode": true}}, "template": {"spec": {"replicatedJobs": jobs}}});
    let runtime =
        object("ClusterTrainingRuntime", spec).and("apiVersion", "trainer.kubeflow.org/v1alpha1");
    let job = |nodes: u32| {
        let trainer = json!({"numNodes": nodes, "resourcesPerNode": {"limits": whole(4)}});
        object("TrainJob", json!({"runtimeRef": {"name": "train"}, "trainer": trainer}))
    };
    let with_runtime =
        dump(["oak", "elm", "fir"].map(|name| node(name, 4, 8000)), [], [runtime.clone()]);
    let summary = |cluster: &Value, manifest: Value| {
        explain_on(cluster, &manifest.to_string()).map(|it| text(&it[0]["summary"]).to_owned())
    };
    assert_eq!(summary(&with_runtime, job(3)).unwrap(), "fits: all 3 pods have a place");
    assert!(
        summary(&cluster(), json!([job(4), runtime]))
            .unwrap()
            .starts_with("has room for 3 of its 4")
    );
    assert!(summary(&cluster(), job(3)).unwrap_err().contains("its runtime `train` was not found"));
}

#[test]
fn a_daemon_set_has_a_pod_on_each_node_that_it_selects() {
    let pooled = |name| node(name, 4, 8000).labelled("pool", "a");
    let nodes =
        [pooled("oak").with("unschedulable", json!(true)), pooled("elm"), node("fir", 4, 8000)];
    let mut set = object("DaemonSet", role(1, whole(1)));
    set["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "a"});
    let summary = |pods: Vec<Value>| {
        explain_on(&dump(nodes.clone(), pods, []), &set.to_string()).unwrap()[0]["summary"].take()
    };
    assert_eq!(summary(Vec::new()), "fits: all 2 pods have a place");
    assert!(
        text(&summary(vec![resident("full", "elm", &[0, 1, 2, 3], 8000, 100)]))
            .starts_with("has room for 1 of its 2")
    );
}
