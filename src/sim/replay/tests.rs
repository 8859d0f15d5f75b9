use super::*;

fn default_policy() -> Contender {
    Contender::Engine {
        policies: Policies::default(),
        name: "default".into(),
        scores_cardless: true,
    }
}

#[test]
fn the_default_policy_fills_more_than_best_fit() {
    let trace = Trace::generated();
    let replay = Replay::new(&trace, 42, false).unwrap();
    let filled = |contender| match replay.run(&contender, || ()).unwrap().figures {
        Figures::Filling { allocated_at_100, .. } => allocated_at_100,
        churn => panic!("{churn:?}"),
    };
    let (ours, theirs) = (filled(default_policy()), filled(Contender::Baseline(Baseline::BestFit)));
    assert!(ours > theirs + 0.5, "{ours} against {theirs}");
}

#[test]
fn under_churn_pods_stay_in_one_island_and_a_seed_gives_one_result() {
    let mut trace = Trace::generated();
    trace.nodes.truncate(25);
    let replay = Replay::new(&trace, 1, true).unwrap();
    let run = |contender| replay.run(&contender, || ()).unwrap().figures;
    let islands = |figures| {
        if let Figures::Churn { in_one_island, .. } = figures {
            in_one_island.unwrap()
        } else {
            panic!()
        }
    };
    let ours = run(default_policy());
    assert!(islands(ours) > islands(run(Contender::Baseline(Baseline::Fgd))));
    assert_eq!(ours, run(default_policy()));
}

#[test]
fn columns_are_found_by_name_and_bad_cells_by_line() {
    let clean = Trace::read_pods(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\na,1000,2,1,500,T4|A10\n",
    )
    .unwrap();
    let saved = "\u{feff}Pods\r\n\r\nGPU_Spec;Num GPU;gpu_milli;Name;memory_mib;cpu_milli\r\n a10|t4 ;1;500.0;\"a\";2;1e3\r\n;;;;;\r\n";
    assert_eq!(Trace::read_pods(saved).unwrap(), clean);
    for (text, expected) in [
        ("name,cpu_milli,memory_mib,num_gpu", "no header with the column gpu_milli"),
        (
            "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,1,1001",
            "line 2: gpu_milli is `1001`",
        ),
        (
            "name;cpu_milli;memory_mib;num_gpu;gpu_milli\na;12.000;1;1;1",
            "line 2: cpu_milli is `12.000`",
        ),
        ("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,0,0", "no pod wants a card"),
        (
            "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n\n\na,1,1,1,1,\"T4\nb,1,1,1,1,",
            "line 4: a quote is not closed",
        ),
    ] {
        let error = format!("{:#}", Trace::read_pods(text).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_total_is_no_node() {
    let text = "sn,cpu_milli,memory_mib,gpu\na,1,2,4\nb,1,2,4\nTotal,2,4,8";
    assert!(Trace::read_nodes(text).unwrap_err().to_string().contains("is a total"));
}
