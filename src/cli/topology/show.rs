//! `toposched topology show`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::cli::output;
use crate::cli::source::Source;
use crate::model::{Address, Domain, NodeName, Strings};
use crate::sim::Sandbox;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The bare YAML or the whole ConfigMap; `-` for standard input.
    file: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
    /// How to print the tree.
    #[arg(short, long, value_enum, default_value_t = Format::Text, ignore_case = true)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// For Graphviz.
    #[value(alias = "graphviz")]
    Dot,
}

#[derive(Default)]
struct Tree {
    groups: BTreeMap<Domain, Tree>,
    nodes: Vec<NodeName>,
}

pub async fn run(Args { file, source, output }: Args) -> anyhow::Result<()> {
    let mut tree = Tree::default();
    match file.as_deref().map(super::load).transpose()? {
        Some((topology, _)) if !source.is_given() => {
            let fabric = &topology.fabric;
            fabric.groups().for_each(|group| tree.add(group, None));
            fabric.nodes().for_each(|node| {
                tree.add(fabric.address(node, &Strings::new(), Address::new()), Some(node))
            });
        }
        file => {
            let mut snapshot = source.read().await?.snapshot;
            if let Some((_, text)) = file {
                snapshot.set_topology(text)?;
            }
            let app = Sandbox::still(snapshot).await?;
            app.engine
                .view()
                .ledger
                .nodes()
                .for_each(|info| tree.add(info.to_ref().address.to_vec(), Some(&info.name)));
        }
    }
    tree.sort();
    match output {
        Format::Text if tree.groups.is_empty() => {
            let hint = "There are no groups, since no level is defined or discovered.".to_owned();
            output::print_text(&[tree.lines(), vec![hint]].concat().join("\n"))
        }
        Format::Text => output::print_text(&tree.lines().join("\n")),
        Format::Json => output::print_json(&tree.view(None)),
        Format::Dot => output::print_text(&tree.graphviz()),
    }
}

#[derive(Serialize)]
struct View<'a> {
    #[serde(flatten)]
    domain: Option<&'a Domain>,
    groups: Vec<View<'a>>,
    nodes: &'a [NodeName],
}

impl Tree {
    fn add(&mut self, address: Address, node: Option<&NodeName>) {
        let group =
            address.into_iter().fold(self, |tree, domain| tree.groups.entry(domain).or_default());
        group.nodes.extend(node.cloned());
    }

    fn sort(&mut self) {
        self.nodes.sort();
        self.groups.values_mut().for_each(Self::sort);
    }

    fn view<'a>(&'a self, domain: Option<&'a Domain>) -> View<'a> {
        let groups = self.groups.iter().map(|(domain, tree)| tree.view(Some(domain)));
        View { domain, groups: groups.collect(), nodes: &self.nodes }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (domain, tree) in &self.groups {
            lines.push(title(domain));
            lines.extend(tree.lines().into_iter().map(|line| format!("  {line}")));
        }
        lines.extend(self.nodes.chunks(6).map(|nodes| nodes.join(" ")));
        lines
    }

    fn graphviz(&self) -> String {
        let (mut lines, mut dragonflies) = (vec!["graph fabric {".to_owned()], BTreeMap::new());
        self.draw(None, &mut lines, &mut dragonflies);
        for groups in dragonflies.values() {
            let pairs = groups
                .iter()
                .enumerate()
                .flat_map(|(at, a)| groups[..at].iter().map(move |b| (a, b)));
            lines.extend(
                pairs.map(|(a, b)| format!("  v{b} -- v{a} [style=dashed, constraint=false];")),
            );
        }
        lines.push("}".into());
        lines.join("\n")
    }

    /// A vertex is named after its line.
    fn draw<'a>(
        &'a self,
        parent: Option<usize>,
        lines: &mut Vec<String>,
        dragonflies: &mut BTreeMap<&'a str, Vec<usize>>,
    ) {
        let vertex = |lines: &mut Vec<String>, label: &str, shape: &str| {
            let id = lines.len();
            lines.push(format!("  v{id} [label={}, shape={shape}];", serde_json::json!(label)));
            lines.extend(parent.map(|parent| format!("  v{parent} -- v{id};")));
            id
        };
        for (domain, tree) in &self.groups {
            let id = vertex(lines, &title(domain), "box");
            if domain.dragonfly {
                dragonflies.entry(&domain.level).or_default().push(id);
            }
            tree.draw(Some(id), lines, dragonflies);
        }
        for node in &self.nodes {
            vertex(lines, node, "ellipse");
        }
    }
}

fn title(domain: &Domain) -> String {
    let note = if domain.dragonfly { " (dragonfly)" } else { "" };
    format!("{} {}{note}", printable(&domain.level), printable(&domain.name))
}
