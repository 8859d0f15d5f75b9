//! `toposched explain`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::flags::name;
use super::output::{Output, paragraphs, section};
use super::source::{Reading, Source};
use crate::inspect::explain::{self, Candidate, Cards, Explanation, Verdict};
use crate::k8s::objects::{Object, Pod};
use crate::sim::Sandbox;
use crate::snapshot::Snapshot;
use crate::sync::optional_kinds;
use crate::text::{counted, line, some_of, unknown};
use crate::{files, yaml};

const MAX_MANIFEST: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, pod/NAME or NAMESPACE/NAME.
    #[arg(required_unless_present = "filename", conflicts_with = "filename")]
    pod: Option<String>,
    /// Pods or workloads that do not exist yet; `-` for standard input.
    #[arg(short, long, value_name = "MANIFEST")]
    filename: Option<PathBuf>,
    /// The pod's namespace. Without it: that of the kubeconfig's context.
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
    let (namespace, caveat) = (namespace.unwrap_or(usual), caveat(&snapshot));
    let annotate = |mut explanation: Explanation| {
        explanation.notes.extend(caveat.clone().filter(|_| explanation.verdict == Verdict::Fits));
        explanation
    };
    if let Some((path, objects)) = manifest {
        let runtimes = snapshot.training_runtimes();
        let explained =
            explain::manifest(&*Sandbox::still(snapshot).await?, objects, runtimes, &namespace);
        let explained =
            explained.map_err(anyhow::Error::msg).with_context(|| path.display().to_string())?;
        let explained: Vec<Explanation> = explained.into_iter().map(annotate).collect();
        return output.print(&explained, || {
            paragraphs(
                explained.iter().map(|one| Some(describe(one))).chain([not_evaluated(&explained)]),
            )
        });
    }
    let pod = find(&snapshot, &namespace, &pod.unwrap_or_default())?.clone();
    let explained = [annotate(explain::pod(&*Sandbox::still(snapshot).await?, &pod))];
    output.print(&explained[0], || {
        paragraphs([Some(describe(&explained[0])), not_evaluated(&explained)])
    })
}

fn find<'a>(snapshot: &'a Snapshot, namespace: &str, typed: &str) -> anyhow::Result<&'a Pod> {
    let (namespace, name) = match typed.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (namespace, name),
        other => other.unwrap_or((namespace, typed)),
    };
    let found =
        snapshot.pods.iter().find(|pod| pod.namespace_name() == namespace && pod.name() == name);
    found.with_context(|| {
        let namesakes: Vec<String> =
            snapshot.pods.iter().filter(|pod| pod.name() == name).map(Object::full_name).collect();
        let known = if namesakes.is_empty() {
            snapshot.pods.iter().map(Object::full_name).collect()
        } else {
            namesakes
        };
        unknown("pod", &format!("{namespace}/{name}"), known.iter().map(String::as_str))
    })
}

fn caveat(snapshot: &Snapshot) -> Option<String> {
    let is_partial = optional_kinds().any(|kind| snapshot.unread.contains(kind));
    is_partial.then(|| "Not all kinds of quota and workload were read, so a quota or a gang's size may be missing.".into())
}

fn describe(explanation: &Explanation) -> String {
    let Explanation {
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
        notes,
        ..
    } = explanation;
    let asks = if asks.is_empty() { String::new() } else { format!("\nIt asks for {asks}.") };
    let refusals = refusals.iter().map(|group| {
        let detail =
            group.detail.as_ref().map(|detail| format!("\n  {detail}")).unwrap_or_default();
        format!(
            "{} ({}): {}{detail}",
            counted(group.nodes.len(), "node"),
            some_of(&group.nodes, 3),
            group.message
        )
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
        section("Best nodes:", best.iter().map(candidate)),
        section("Plan:", nodes.filter(|_| plan.len() > 1)),
        section("Refused by:", refusals),
        section("Smallest change that would make it fit:", remedies),
        section("Making room:", make_room.iter().map(|step| step.summary.clone())),
        section("Notes:", notes.iter().cloned()),
    ])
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

fn cards(Cards { pooled, cards, ring }: &Cards) -> String {
    let indices: Vec<String> = cards.iter().map(|card| card.index.to_string()).collect();
    let mut text = match (pooled, cards.len()) {
        (true, count) => format!("{} of the device plugin's choice", counted(count, "card")),
        (false, 1) => format!("card {}", indices.join(",")),
        (false, _) => format!("cards {}", indices.join(",")),
    };
    let share = cards.first().map(|card| card.share).filter(|share| share.memory > 0);
    text.extend(share.map(|share| format!(", {} MiB and {} cores", share.memory, share.cores)));
    text.extend(ring.as_ref().map(|ring| format!(", slowest link of the ring: {ring}")));
    text
}

fn not_evaluated(explanations: &[Explanation]) -> Option<String> {
    let unbound = explanations
        .iter()
        .find(|one| !matches!(one.verdict, Verdict::Bound | Verdict::Finished))?;
    Some(format!(
        "Not evaluated, of the scheduler's own checks: {}.",
        unbound.not_evaluated.join("; ")
    ))
}
