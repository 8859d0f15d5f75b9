//! `toposched snapshot`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::flags::AnyNamespace;
use super::output::{Output, write_out};
use super::source::Source;
use crate::snapshot::Snapshot;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// Where to save it. Without it, or with `-`: standard output.
    file: Option<PathBuf>,
    #[command(flatten)]
    namespace: AnyNamespace,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { file, output, source, .. }: Args) -> anyhow::Result<()> {
    let file = file.filter(|path| path != Path::new("-"));
    let real = |path: Option<&Path>| path?.canonicalize().ok();
    ensure!(
        real(file.as_deref()).is_none_or(|target| Some(target) != real(source.file())),
        "the file that is read would be overwritten"
    );
    let snapshot = source.read().await?.snapshot;
    let Some(path) = file else { return write_out(|out| snapshot.write(out)) };
    save(&snapshot, &path).with_context(|| format!("cannot write {}", path.display()))?;
    let (nodes, pods, maps) =
        (snapshot.nodes.len(), snapshot.pods.len(), snapshot.config_maps.len());
    output.print(&json!({"file": path.display().to_string(), "nodes": nodes, "pods": pods, "configMaps": maps}), || {
        format!("Saved {}, {} and {} to {}", counted(nodes, "node"), counted(pods, "pod"), counted(maps, "ConfigMap"), path.display())
    })
}

/// An earlier file stays whole until the new one is.
fn save(snapshot: &Snapshot, path: &Path) -> std::io::Result<()> {
    let write = |file: &std::fs::File| {
        let mut out = BufWriter::new(file);
        snapshot.write(&mut out).and_then(|()| out.flush())
    };
    // A pipe or a device must not be replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&std::fs::File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    write(draft.as_file())?;
    Ok(draft.persist(path).map(drop)?)
}
