//! Reads the files that users name, within limits, as UTF-8 or as their byte order mark says.

use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;

/// The API server stores no larger ConfigMap.
pub const MAX_BYTES: usize = 1 << 20;

/// Reads a file, or standard input for `-`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    read_up_to(path, MAX_BYTES)
}

pub fn read_up_to(path: &Path, limit: usize) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => {
            let file = std::fs::File::open(path)?;
            anyhow::ensure!(file.metadata()?.len() <= limit as u64, too_large(limit));
            Box::new(file)
        }
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() <= limit, too_large(limit));
    let (text, encoding, has_bad_bytes) = UTF_8.decode(&bytes);
    if has_bad_bytes {
        eprintln!(
            "warning: {} has bytes that are not {}; they are read as U+FFFD",
            path.display(),
            encoding.name()
        );
    }
    Ok(text.into_owned())
}

pub fn too_large(limit: usize) -> String {
    format!("the file is larger than the limit of {} MiB", limit >> 20)
}
