//! Reads the files that users name, within limits and in any usual encoding.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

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
    Ok(decode(&bytes))
}

pub fn too_large(limit: usize) -> String {
    format!("the file is larger than the limit of {} MiB", limit >> 20)
}

/// Honours a byte order mark, and takes what is not UTF-8 for the Windows default.
fn decode(bytes: &[u8]) -> String {
    let fallback = if std::str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let encoding = Encoding::for_bom(bytes).map_or(fallback, |(encoding, _)| encoding);
    encoding.decode(bytes).0.into_owned()
}
