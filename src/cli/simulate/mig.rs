//! `toposched simulate --mig`.

use serde::Serialize;

use super::{Args, policy};
use crate::cli::output::table;
use crate::sim::replay::mig::{Contender, Placed, replay};
use crate::text::printable;

const ARRIVALS: usize = 20_000;

#[derive(Serialize)]
struct Row<'a> {
    policy: &'a str,
    reimplementation: bool,
    #[serde(flatten)]
    placed: Placed,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut contenders, default) = (Vec::new(), ["default".to_owned()]);
    for label in if args.policy.is_empty() { &default[..] } else { &args.policy } {
        let (policies, name) = policy(label, &[])?;
        contenders.push((label.as_str(), Contender::Engine(policies, name)));
    }
    contenders
        .extend([("hami-first-fit", Contender::FirstFit), ("hami-spread", Contender::Spread)]);
    let rows = Vec::from_iter(contenders.iter().map(|(policy, contender)| Row {
        policy,
        reimplementation: !matches!(contender, Contender::Engine(..)),
        placed: replay(contender, args.seed, ARRIVALS),
    }));
    let cells = rows.iter().map(|Row { policy, reimplementation, placed }| {
        let label = printable(policy) + if *reimplementation { " (reimplementation)" } else { "" };
        let accepted =
            placed.accepted.iter().map(|(name, percent)| format!("{name} {percent:.1}%"));
        [
            label,
            placed.instances.to_string(),
            format!("{:.1}%", placed.compute_slices),
            Vec::from_iter(accepted).join(", "),
        ]
    });
    args.output.print(&rows, || {
        table(["POLICY", "INSTANCES", "COMPUTE SLICES", "ACCEPTED"], cells.clone())
    })
}
