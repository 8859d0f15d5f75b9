//! Embeds every file of `policies/hardware`, so that a new machine needs no code.

use std::path::Path;
use std::{env, fs, io};

const DIRECTORY: &str = "policies/hardware";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={DIRECTORY}");
    let mut files =
        fs::read_dir(DIRECTORY)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    let texts = files.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?;
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join("hardware.rs"), format!("{texts:?}"))
}
