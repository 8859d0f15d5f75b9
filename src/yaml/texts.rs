//! A list of texts that may also be written as one text.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub enum Texts {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl Texts {
    /// Each text with its line and column.
    pub fn items(texts: &Spanned<Self>) -> Vec<(&str, (u64, u64))> {
        match &texts.value {
            Self::One(text) => vec![(text, super::place(texts))],
            Self::Many(items) => {
                items.iter().map(|item| (&*item.value, super::place(item))).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Many(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Texts {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of names")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self::One(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Self::Many)
    }
}
