//! `toposched topology`.

mod show;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;

use super::output::{self, Output};
use super::source::Source;
use crate::device::Codecs;
use crate::options::TOPOLOGY_NAME;
use crate::sim::Sandbox;
use crate::sync::TopologyConfig;
use crate::text::counted;
use crate::topology::{self, Hostlists, Matrix, Topology};
use crate::{files, yaml};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a topology file. With a cluster, also check its names, labels and matrices against the nodes.
    Check {
        /// The bare YAML or the whole ConfigMap; `-` for standard input.
        file: PathBuf,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: Output,
    },
    /// Turn the output of nvidia-smi topo -m, npu-smi info -t topo or mx-smi topo -m into YAML.
    Import {
        /// `-` for standard input.
        file: PathBuf,
        /// The nodes that are built this way, such as gpu-[01-08].
        #[arg(long, default_value = "node-name", value_parser = hostlist)]
        nodes: String,
        #[command(flatten)]
        output: Output,
    },
    /// Print the fabric: of a file, of a cluster, or of a cluster as it would be with the file.
    Show(show::Args),
    /// Print the JSON Schema of a topology file.
    Schema,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { file, source, output } => check(&file, &source, output).await,
        Command::Import { file, nodes, output } => {
            let read = || anyhow::Ok(Matrix::parse(&files::read_text(&file)?)?);
            let matrix = read().with_context(|| file.display().to_string())?;
            output.print(&matrix, || {
                let rows: String =
                    matrix.to_string().lines().map(|row| format!("\n      {row}")).collect();
                format!("machines:\n  - nodes: [{}]\n    matrix: |{rows}", json!(nodes))
            })
        }
        Command::Show(args) => show::run(args).await,
        Command::Schema => output::print_json(&Topology::schema()),
    }
}

async fn check(file: &Path, source: &Source, output: Output) -> anyhow::Result<()> {
    let (topology, text) = load(file)?;
    let config = TopologyConfig { topology: Arc::new(topology), ..TopologyConfig::default() };
    let mut warnings = Vec::new();
    if yaml::is_empty(&text) {
        warnings.push("the file is empty, so toposched would use only what it discovers".into());
    } else if source.is_given() {
        let mut snapshot = source.read().await?.snapshot;
        config
            .check_matrices(&Codecs::default(), &snapshot.nodes)
            .with_context(|| file.display().to_string())?;
        snapshot.set_topology(text)?;
        let unmatched = Sandbox::still(snapshot).await?.store.status().unmatched.into_iter();
        warnings.extend(unmatched.filter(|it| it.config_map == TOPOLOGY_NAME).map(|it| it.message));
    }
    let (topology, fabric) = (&config.topology, &config.topology.fabric);
    let mut groups: Vec<_> = fabric.groups().collect();
    groups.sort();
    let machines: Vec<_> = topology
        .machines()
        .map(|(profile, cards)| json!({"profile": profile, "matrixCards": cards}))
        .collect();
    let (levels, profiles, nodes) =
        (fabric.level_names(), topology.profile_names(), fabric.nodes().len());
    let groups: Vec<Vec<_>> = groups
        .into_iter()
        .map(|path| path.into_iter().map(|domain| domain.name).collect())
        .collect();
    let summary = json!({"levels": levels, "groups": groups, "nodesInGroups": nodes, "machines": machines, "profiles": profiles, "warnings": warnings});
    output.print(&summary, || {
        let parts = [
            (levels.len(), "level"),
            (groups.len(), "group"),
            (nodes, "listed node"),
            (machines.len(), "machine"),
            (profiles.len(), "profile"),
        ];
        let parts = parts.map(|(count, noun)| counted(count, noun)).join(", ");
        let verdict = match warnings.len() {
            0 => "is valid".into(),
            count => format!("can be read, with {}", counted(count, "warning")),
        };
        let warnings: String = warnings.iter().map(|it| format!("warning: {it}\n")).collect();
        format!("{warnings}The file {verdict}. It has {parts}.")
    })
}

/// The topology and its text.
fn load(file: &Path) -> anyhow::Result<(Topology, String)> {
    let load = || {
        let text = yaml::read_document(file, topology::KEY)?;
        anyhow::Ok((Topology::parse(&text)?, text))
    };
    load().with_context(|| file.display().to_string())
}

fn hostlist(text: &str) -> Result<String, String> {
    Hostlists::default().expand(text).map(|_| text.to_owned())
}
