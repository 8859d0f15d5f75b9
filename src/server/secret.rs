//! A text that callers must know. It has no `Debug`, so that it cannot be logged by accident.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::RwLock;
use subtle::ConstantTimeEq;

const MIN_LENGTH: usize = 16;
const POLL: Duration = Duration::from_secs(1);

/// A clone follows its changes. Until it is set, it matches nothing.
#[derive(Clone, Default)]
pub struct Secret(Arc<RwLock<Texts>>);

#[derive(Default)]
struct Texts {
    current: String,
    /// The one before, and until when it is still accepted.
    previous: Option<(String, Instant)>,
}

impl Secret {
    pub fn random() -> anyhow::Result<Self> {
        let draw = || getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"));
        let secret = Self::default();
        secret.set(&format!("{:016x}{:016x}", draw()?, draw()?), Duration::ZERO)?;
        Ok(secret)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let secret = Self::default();
        secret.load(path).map(|()| secret)
    }

    /// Reads the file again and again, as the kubelet replaces it when its Secret changes.
    pub async fn follow(self, path: PathBuf) {
        let mut was_usable = true;
        loop {
            tokio::time::sleep(POLL).await;
            let outcome = self.load(&path);
            if let (true, Err(error)) =
                (std::mem::replace(&mut was_usable, outcome.is_ok()), outcome)
            {
                tracing::warn!(error = format!("{error:#}"), "keeping the earlier secret");
            }
        }
    }

    fn load(&self, path: &Path) -> anyhow::Result<()> {
        let text = crate::files::read_text(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        self.set(&text, Duration::ZERO).with_context(|| format!("cannot use {}", path.display()))
    }

    /// The text that it replaces is still accepted for `grace`.
    pub fn set(&self, text: &str, grace: Duration) -> anyhow::Result<()> {
        let (text, mut texts) = (text.trim(), self.0.write());
        let fits_a_url =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            text.len() >= MIN_LENGTH && fits_a_url,
            "it must hold {MIN_LENGTH} or more letters, digits, - or _"
        );
        if texts.current != text {
            let old = std::mem::replace(&mut texts.current, text.into());
            texts.previous = Some((old, Instant::now() + grace));
        }
        Ok(())
    }

    pub fn matches(&self, shown: Option<&str>) -> bool {
        let (texts, shown) = (self.0.read(), shown.unwrap_or_default());
        let previous = texts.previous.iter().filter(|(_, until)| Instant::now() < *until);
        let mut accepted = previous.map(|(text, _)| text).chain([&texts.current]);
        !shown.is_empty() && accepted.any(|text| text.as_bytes().ct_eq(shown.as_bytes()).into())
    }

    pub fn reveal(&self) -> String {
        self.0.read().current.clone()
    }
}
