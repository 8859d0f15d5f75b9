//! `toposched explain`.

mod lookup;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::flags::name;
use super::output::{Output, paragraphs, section, table};
use super::source::{Reading, Source};
use crate::inspect::explain::{self, Candidate, Cards, Explanation, Member, Verdict};
use crate::sim::Sandbox;
use crate::snapshot::Snapshot;
use crate::sync::optional_kinds;
use crate::text::{counted, line, numbered_cards, some_of};
use crate::{files, yaml};

const MAX_MANIFEST: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, a gang or a workload, as NAME, KIND/NAME or NAMESPACE/NAME.
    #[arg(value_name = "NAME", required_unless_present = "filename", conflicts_with = "filename")]
    pod: Option<String>,
    /// Pods or workloads that do not exist yet; `-` for standard input.
    #[arg(short, long, value_name = "MANIFEST")]
    filename: Option<PathBuf>,
    /// Where to look. Without it: the namespace of the kubeconfig's context, and then all others.
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { pod, filename, namespace, output, source }: Args) -> anyhow::Result<()> {
    let stdin = Some(Path::new("-"));
    ensure!(
        filename.as_deref() != stdin || source.file() != stdin,
        "only one file can come from standard input"
    );
    let read = |path: &Path| anyhow::Ok(yaml::documents(&files::read_up_to(path, MAX_MANIFEST)?)?);
    let manifest = filename
        .map(|path| {
            read(&path).with_context(|| path.display().to_string()).map(|objects| (path, objects))
        })
        .transpose()?;
    let Reading { snapshot, namespace: usual } = source.read().await?;
    let caveat = caveat(&snapshot);
    let annotate = |mut explanation: Explanation| {
        explanation.notes.extend(caveat.clone().filter(|_| explanation.verdict == Verdict::Fits));
        explanation
    };
    if let Some((path, objects)) = manifest {
        let runtimes = snapshot.training_runtimes();
        let explained = explain::manifest(
            &*Sandbox::still(snapshot).await?,
            objects,
            runtimes,
            &namespace.unwrap_or(usual),
        );
        let explained =
            explained.map_err(anyhow::Error::msg).with_context(|| path.display().to_string())?;
        let explained: Vec<Explanation> = explained.into_iter().map(annotate).collect();
        return output.print(&explained, || {
            paragraphs(
                explained.iter().map(|one| Some(describe(one))).chain([not_evaluated(&explained)]),
            )
        });
    }
    let (pods, app) = (snapshot.pods.clone(), Sandbox::still(snapshot).await?);
    let typed = pod.unwrap_or_default();
    let explained = [annotate(lookup::explain(&app, &pods, &typed, namespace.as_deref(), &usual)?)];
    output.print(&explained[0], || {
        paragraphs([Some(describe(&explained[0])), not_evaluated(&explained)])
    })
}

fn caveat(snapshot: &Snapshot) -> Option<String> {
    let is_partial = optional_kinds().any(|kind| snapshot.unread.contains(kind));
    is_partial.then(|| "Some quotas or workloads could not be read, so this answer may miss a quota or a gang's size.".into())
}

fn describe(explanation: &Explanation) -> String {
    let Explanation {
        verdict,
        kind,
        namespace,
        name,
        summary,
        asks,
        best,
        refusals,
        remedies,
        make_room,
        plan,
        members,
        notes,
        ..
    } = explanation;
    let subject = if kind == "Pod" { "The pod" } else { "One of its pods" };
    // The nodes that refuse one pod of a job that fits are mostly those planned for its others.
    let refusals = if *verdict == Verdict::Fits && plan.len() > 1 { &[][..] } else { refusals };
    let asks =
        if asks.is_empty() { String::new() } else { format!("\n{subject} asks for {asks}.") };
    let refusals = refusals.iter().map(|group| {
        let detail =
            group.detail.as_ref().map(|detail| format!("\n  {detail}")).unwrap_or_default();
        format!("{} ({}){detail}", group.sentence, some_of(&group.nodes, 3))
    });
    let remedies = remedies
        .iter()
        .enumerate()
        .map(|(at, remedy)| format!("{}{}", if at > 0 { "or " } else { "" }, remedy.change));
    let nodes = plan.chunk_by(|a, b| a.node == b.node).map(|pods| {
        format!("{}: {}", pods[0].node, some_of(pods.iter().map(|placed| &placed.pod), 4))
    });
    paragraphs([
        Some(format!("{}{asks}", line(&format!("{kind} {namespace}/{name} {summary}")))),
        (!members.is_empty()).then(|| members_table(members)),
        section("Best nodes:", best.iter().map(candidate)),
        section("Plan:", nodes.filter(|_| plan.len() > 1)),
        section(
            if best.is_empty() { "Why nodes refuse it:" } else { "Why other nodes refuse it:" },
            refusals,
        ),
        section("Smallest change that would make it fit:", remedies),
        section("Making room:", make_room.iter().map(|step| step.summary.clone())),
        section("Notes:", notes.iter().cloned()),
    ])
}

fn members_table(members: &[Member]) -> String {
    let row = |Member { name, rank, bound, node, groups, cards }: &Member| {
        let groups = groups.iter().map(|group| format!("{} {}", group.level, group.name));
        [
            rank.map(|rank| rank.to_string()).unwrap_or_default(),
            line(name),
            if *bound { "bound" } else { "waiting" }.into(),
            line(node.as_deref().unwrap_or_default()),
            cards.clone().unwrap_or_default(),
            some_of(groups, 16),
        ]
    };
    table(["RANK", "POD", "STATE", "NODE", "CARDS", "GROUPS"], members.iter().map(row))
}

fn candidate(Candidate { node, score, planned, containers, terms }: &Candidate) -> String {
    let terms: Vec<String> = terms
        .iter()
        .map(|term| format!("{} {:.2} x {}", term.name, term.value, term.weight))
        .collect();
    let cards: Vec<String> = containers.iter().map(cards).collect();
    let plan = if *planned { ", planned for it" } else { "" };
    format!(
        "{}{plan}: {}\n  score {score:.2} = {}",
        line(node),
        cards.join("; "),
        terms.join(" + ")
    )
}

fn cards(Cards { pooled, cards, ring_name, .. }: &Cards) -> String {
    let mut text = match pooled {
        true => format!("{} of the device plugin's choice", counted(cards.len(), "card")),
        false => numbered_cards(cards.iter().map(|card| card.index)),
    };
    let (share, each) = (cards.first(), if cards.len() > 1 { "each " } else { "" });
    text.extend(share.and_then(|it| it.share.describe()).map(|it| format!(", {each}with {it}")));
    text.extend(ring_name.as_ref().map(|ring| format!(" (slowest link between them: {ring})")));
    text
}

fn not_evaluated(explanations: &[Explanation]) -> Option<String> {
    let unbound = explanations
        .iter()
        .find(|one| !matches!(one.verdict, Verdict::Bound | Verdict::Finished))?;
    Some(format!(
        "These checks of the scheduler were not evaluated: {}.",
        unbound.not_evaluated.join("; ")
    ))
}
