//! `toposched simulate`.

mod mig;
mod waiting;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::output::{Output, table};
use crate::policy::Policies;
use crate::sim::Sandbox;
use crate::sim::replay::{self, Arrival, Baseline, Contender, Figures, Outcome, Replay, Trace};
use crate::snapshot::Settings;
use crate::{files, text};

const MAX_FILE: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Nodes, with the columns sn, cpu_milli, memory_mib, gpu and model. Without it: built in.
    #[arg(long, value_name = "CSV", requires = "pods")]
    nodes: Option<PathBuf>,
    /// Pods, with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli and gpu_spec.
    #[arg(long, value_name = "CSV", requires = "nodes")]
    pods: Option<PathBuf>,
    /// Take the nodes and the mix of pods from a snapshot, or from the output of kubectl get.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "pods"])]
    snapshot: Option<PathBuf>,
    /// Training jobs that wait until they fit, with the columns job_id, submission_time, duration
    /// and num_gpu. Their waits are measured beside those under pooled, spread and best-fit.
    #[arg(long, value_name = "CSV", requires = "node_count")]
    #[arg(conflicts_with_all = ["nodes", "pods", "snapshot", "churn", "placements", "no_cardless_scores"])]
    jobs: Option<PathBuf>,
    /// With --jobs: how many nodes of eight cards the cluster has.
    #[arg(long, value_name = "N", requires = "jobs")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=replay::MAX_NODES as i64))]
    node_count: Option<u32>,
    /// With --jobs: write a row for each pod's time in each place. For one policy.
    #[arg(long, value_name = "FILE", requires = "jobs")]
    timeline: Option<PathBuf>,
    /// Let MIG instances come and go on 64 A100 cards, and count those placed beside HAMi's rules.
    #[arg(long, conflicts_with_all = ["nodes", "pods", "snapshot", "jobs", "churn", "placements", "plot", "no_cardless_scores"])]
    mig: bool,
    /// A built-in policy, a policy file, or a reimplemented baseline: fgd, best-fit or hami.
    /// Repeatable. Without it: default and the baselines.
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<String>,
    #[arg(long, default_value_t = 42)]
    seed: u64,
    /// Let pods come and go at 95% load, and split eight-card nodes into two islands.
    #[arg(long)]
    churn: bool,
    /// As a scheduler without the second extender entry, which scores pods with no card.
    #[arg(long)]
    no_cardless_scores: bool,
    /// Draw allocation against demand; with --jobs, the wait against the size of a job.
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Write a row for each arrival. For one policy.
    #[arg(long, value_name = "FILE")]
    placements: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Row<'a> {
    policy: &'a str,
    reimplementation: bool,
    #[serde(flatten)]
    figures: Figures,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let (Some(jobs), Some(nodes)) = (&args.jobs, args.node_count) {
        return waiting::run(&args, jobs, nodes as usize);
    }
    if args.mig {
        return mig::run(&args);
    }
    let mut names: Vec<&str> = args.policy.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.push("default");
        names.extend(
            Baseline::ALL.iter().map(|(name, _)| name).filter(|_| args.placements.is_none()),
        );
    }
    ensure!(
        names.len() == 1 || args.placements.is_none(),
        "--placements is for one --policy at a time"
    );
    check_outputs(&args)?;
    let contenders = names
        .iter()
        .map(|name| contender(name, !args.no_cardless_scores))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let trace = match (&args.snapshot, &args.nodes, &args.pods) {
        (Some(path), ..) => {
            let snapshot = super::source::read_file(path, Settings::default())?;
            let pods = snapshot.pods.clone();
            Trace::observed(&*Sandbox::still(snapshot).await?, &pods)
                .with_context(|| path.display().to_string())?
        }
        (None, Some(nodes), Some(pods)) => {
            Trace::new(read(nodes, Trace::read_nodes)?, read(pods, Trace::read_pods)?)
        }
        _ => Trace::generated(),
    };
    let replay = Replay::new(&trace, args.seed, args.churn)?;
    let misfits = replay.misfits();
    if let Some(first) = misfits.first() {
        let (count, all) = (misfits.len(), trace.pods.len());
        tracing::warn!(
            "{count} of {all} pods fit no node by size or gpu_spec, such as {}",
            text::quoted(first)
        );
    }

    let bar = progress_bar(replay.arrivals() * names.len())?;
    let (mut rows, mut outcomes) = (Vec::new(), Vec::new());
    for (policy, contender) in names.iter().zip(&contenders) {
        let reimplementation = matches!(contender, Contender::Baseline(_));
        let label =
            text::printable(policy) + if reimplementation { " (reimplementation)" } else { "" };
        bar.set_message(label.clone());
        let outcome = replay.run(contender, || bar.inc(1))?;
        rows.push(Row { policy, reimplementation, figures: outcome.figures });
        outcomes.push((label, outcome));
    }
    bar.finish_and_clear();

    args.output.print(&rows, || describe(&outcomes, args.churn))?;
    if let Some(path) = &args.plot {
        std::fs::write(path, replay::plot(&outcomes)?).with_context(|| cannot_write(path))?;
    }
    if let (Some(path), [(_, outcome)]) = (&args.placements, outcomes.as_slice()) {
        write_placements(path, &outcome.arrivals).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Before the run, so that neither its time nor an input is lost.
fn check_outputs(args: &Args) -> anyhow::Result<()> {
    let inputs = args
        .nodes
        .iter()
        .chain(&args.pods)
        .chain(&args.snapshot)
        .chain(&args.jobs)
        .map(PathBuf::as_path)
        .chain(args.policy.iter().map(Path::new));
    let mut taken: Vec<PathBuf> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    for path in args.plot.iter().chain(&args.placements).chain(&args.timeline) {
        let absolute = std::path::absolute(path)?;
        let in_directory = |_| {
            absolute
                .parent()
                .unwrap_or(&absolute)
                .canonicalize()
                .map(|directory| directory.join(absolute.file_name().unwrap_or_default()))
        };
        let real =
            absolute.canonicalize().or_else(in_directory).with_context(|| cannot_write(path))?;
        ensure!(
            !taken.contains(&real),
            "{} is named twice, and would be overwritten",
            path.display()
        );
        taken.push(real);
    }
    Ok(())
}

fn progress_bar(steps: usize) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:30} {wide_bar} {percent:>3}%")?;
    Ok(ProgressBar::new(steps as u64).with_style(style))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn contender(name: &str, scores_cardless: bool) -> anyhow::Result<Contender> {
    let baseline = Baseline::ALL.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    if let Some((_, baseline)) = baseline {
        return Ok(Contender::Baseline(baseline));
    }
    let (policies, name) = policy(name, &Baseline::ALL.map(|(name, _)| name))?;
    Ok(Contender::Engine { policies, name, scores_cardless })
}

/// A built-in policy or a file, and the name under which pods find it.
fn policy(name: &str, baselines: &[&str]) -> anyhow::Result<(Policies, String)> {
    let (built_in, lower) = (Policies::default(), name.to_lowercase());
    if built_in.get(Some(&lower)).is_ok() {
        Ok((built_in, lower))
    } else if name.contains(['/', '.']) || Path::new(name).exists() {
        Ok((super::policy::load(Path::new(name))?, "default".into()))
    } else {
        let known = built_in.iter().map(|(name, _)| name).chain(baselines.iter().copied());
        bail!(text::unknown("policy", name, known))
    }
}

fn read<T>(path: &Path, parse: fn(&str) -> anyhow::Result<T>) -> anyhow::Result<T> {
    files::read_up_to(path, MAX_FILE)
        .and_then(|text| parse(&text))
        .with_context(|| path.display().to_string())
}

fn describe(outcomes: &[(String, Outcome)], churn: bool) -> String {
    let rows = outcomes.iter().map(|(label, outcome)| {
        let figures = match outcome.figures {
            Figures::Filling { allocated_at_100, allocated_at_130, first_rejection } => {
                [Some(allocated_at_100), Some(allocated_at_130), first_rejection]
            }
            Figures::Churn { allocated, in_one_island, eight_card_accepted } => {
                [Some(allocated), in_one_island, eight_card_accepted]
            }
        };
        let [first, second, third] =
            figures.map(|percent| percent.map_or("-".into(), |percent| format!("{percent:.2}%")));
        [label.clone(), first, second, third]
    });
    match churn {
        false => table(["POLICY", "ALLOCATED AT 100%", "AT 130%", "FIRST REJECTION"], rows),
        true => table(["POLICY", "ALLOCATED", "IN ONE ISLAND", "8-CARD PODS ACCEPTED"], rows),
    }
}

fn write_placements(path: &Path, arrivals: &[Arrival]) -> anyhow::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["pod", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "node", "cards"])?;
    for Arrival { name, shape, place } in arrivals {
        let (node, cards) = place.as_ref().map_or(("", &[][..]), |(node, cards)| (node, cards));
        let cards: Vec<String> = cards.iter().map(usize::to_string).collect();
        file.serialize((
            name,
            shape.cpu,
            shape.memory,
            shape.cards,
            shape.share,
            node,
            cards.join("|"),
        ))?;
    }
    Ok(file.flush()?)
}
