//! A text that callers must know. It has no `Debug`, so that it cannot be logged by accident.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;

const MIN_LENGTH: usize = 16;

#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn random() -> anyhow::Result<Self> {
        let draw = || getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"));
        Ok(Self(format!("{:016x}{:016x}", draw()?, draw()?).into()))
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = crate::files::read_text(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let secret = text.trim();
        let fits_a_url =
            secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            secret.len() >= MIN_LENGTH && fits_a_url,
            "{} must hold {MIN_LENGTH} or more letters, digits, - or _",
            path.display()
        );
        Ok(Self(secret.into()))
    }

    pub fn matches(&self, shown: Option<&str>) -> bool {
        self.0.as_bytes().ct_eq(shown.unwrap_or_default().as_bytes()).into()
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}
