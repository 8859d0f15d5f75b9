//! How long a job waits before a step is taken for it.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use serde::de::{Deserializer, Error, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::text::quoted;

/// A time such as 0s, 2m or 1h30m, or never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, schemars::JsonSchema)]
pub struct Delay(#[schemars(with = "String")] pub Option<Duration>);

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.and_then(|time| SignedDuration::try_from(time).ok()) {
            Some(time) => f.write_str(&format!("{time:#}").replace(' ', "")),
            None => f.write_str("never"),
        }
    }
}

impl Serialize for Delay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Delay {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(DelayVisitor)
    }
}

struct DelayVisitor;

impl Visitor<'_> for DelayVisitor {
    type Value = Delay;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time such as 0s, 2m or 1h, or never")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Delay, E> {
        let time = match &*text.trim().to_lowercase() {
            "never" => return Ok(Delay(None)),
            "0" => Some(Duration::ZERO),
            time => time.parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok()),
        };
        let wrong = || {
            E::custom(format!(
                "write a time such as 0s, 2m or 1h, or never, and not {}",
                quoted(text)
            ))
        };
        time.map(|time| Delay(Some(time))).ok_or_else(wrong)
    }
}
