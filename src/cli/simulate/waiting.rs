//! `toposched simulate --jobs`.

use std::path::Path;

use anyhow::{Context, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::{Args, cannot_write, check_outputs, policy, progress_bar, read};
use crate::cli::output::{paragraphs, table};
use crate::policy::Policies;
use crate::sim::replay::plot_waits;
use crate::sim::replay::waiting::{self, Contender, Job, Reference, Run, Waits};
use crate::text::printable;

/// With no --policy, these follow the default policy, to show what each step gains and costs.
const VARIANTS: [&str; 2] = ["moveAfter: 0s", "reserveFromEqualsAfter: 12h"];

#[derive(Serialize)]
struct Row<'a> {
    policy: &'a str,
    reimplementation: bool,
    #[serde(flatten)]
    waits: &'a Waits,
}

pub fn run(args: &Args, jobs: &Path, nodes: usize) -> anyhow::Result<()> {
    ensure!(
        args.policy.len() <= 1 || args.timeline.is_none(),
        "--timeline is for one --policy at a time"
    );
    check_outputs(args)?;
    let (contenders, jobs) = (contenders(args)?, read(jobs, Job::read_all)?);
    let bar = progress_bar(jobs.len() * contenders.len())?;
    let replay = |(_, contender): &(String, Contender)| {
        waiting::replay(&jobs, nodes, contender, || bar.inc(1))
    };
    let replays =
        contenders.par_iter().with_max_len(1).map(replay).collect::<anyhow::Result<Vec<_>>>()?;
    let outcomes: Vec<_> = contenders
        .iter()
        .zip(&replays)
        .map(|((name, _), it)| (printable(name), it.waits.clone()))
        .collect();
    bar.finish_and_clear();

    let rows = contenders.iter().zip(&outcomes).map(|((policy, contender), (_, waits))| Row {
        policy,
        reimplementation: matches!(contender, Contender::Reference(_)),
        waits,
    });
    args.output.print(&rows.collect::<Vec<_>>(), || describe(&outcomes))?;
    if let Some(path) = &args.plot {
        std::fs::write(path, plot_waits(&outcomes)?).with_context(|| cannot_write(path))?;
    }
    if let Some((path, first)) = args.timeline.as_ref().zip(replays.first()) {
        write_timeline(path, &jobs, &first.runs).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// The policies that were asked for, and then the references that were not.
fn contenders(args: &Args) -> anyhow::Result<Vec<(String, Contender)>> {
    let (mut contenders, mut references) = (Vec::new(), Vec::from(Reference::ALL));
    for name in &args.policy {
        let contender = match references.iter().position(|it| it.0.eq_ignore_ascii_case(name)) {
            Some(at) => Contender::Reference(references.remove(at).1),
            None => {
                let (policies, name) = policy(name, &Reference::ALL.map(|(name, _)| name))?;
                Contender::Engine { policies, name }
            }
        };
        contenders.push((name.clone(), contender));
    }
    for variant in [""].into_iter().chain(VARIANTS).filter(|_| args.policy.is_empty()) {
        let policies = Policies::parse(&format!("makeRoom: {{{variant}}}"))?;
        let label = if variant.is_empty() { "default" } else { variant };
        contenders.push((label.into(), Contender::Engine { policies, name: "default".into() }));
    }
    contenders
        .extend(references.into_iter().map(|(name, it)| (name.into(), Contender::Reference(it))));
    Ok(contenders)
}

fn describe(outcomes: &[(String, Waits)]) -> String {
    let hours = |hours: f64| format!("{hours:.2} h");
    let totals = outcomes
        .iter()
        .map(|(name, it)| [name.clone(), hours(it.card_weighted_wait_hours), it.moves.to_string()]);
    let mut sizes: Vec<_> = (outcomes.iter())
        .flat_map(|(name, waits)| waits.by_size.iter().map(move |size| (name, size)))
        .collect();
    sizes.sort_by_key(|(_, size)| size.cards);
    let sizes = sizes.into_iter().map(|(name, it)| {
        [
            it.cards.to_string(),
            it.jobs.to_string(),
            name.clone(),
            hours(it.mean_wait_hours),
            hours(it.p99_wait_hours),
        ]
    });
    paragraphs([
        Some(table(["POLICY", "CARD-WEIGHTED WAIT", "MOVES"], totals)),
        Some(table(["CARDS", "JOBS", "POLICY", "MEAN WAIT", "P99 WAIT"], sizes)),
    ])
}

fn write_timeline(path: &Path, jobs: &[Job], runs: &[Run]) -> anyhow::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["job", "node", "cards", "start", "end"])?;
    for Run { job, spot, start, end } in runs {
        let cards: Vec<String> = spot.cards.iter().map(|card| card.to_string()).collect();
        file.serialize((&jobs[*job].id, spot.node, cards.join("|"), start, end))?;
    }
    Ok(file.flush()?)
}
