//! A deserializer adapter that matches field and variant names in any letter case, with or
//! without `-` and `_`. It works inside the parser's own calls, so errors keep their place.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

type Names = &'static [&'static str];

/// Reads `T`, a struct or an enum of bare names, forgiving the spelling of its own names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, schemars::JsonSchema)]
#[schemars(transparent, description = "")]
pub struct AnyCase<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(Adapter(deserializer)).map(Self)
    }
}

struct Adapter<D>(D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Adapter<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: Names,
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, names, Fields { inner, names })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_str(Variant { inner, names })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// Wraps a struct's visitor, and then the map that it reads.
struct Fields<T> {
    inner: T,
    names: Names,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Fields<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a mapping with keys among {}", self.names.join(", "))
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Fields { inner, names: self.names })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Fields<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        inner: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.inner.next_key_seed(Key { inner, names: self.names })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}

struct Key<K> {
    inner: K,
    names: Names,
}

impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for Key<K> {
    type Value = K::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<K::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl<'de, K: DeserializeSeed<'de>> Visitor<'de> for Key<K> {
    type Value = K::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, found: &str) -> Result<K::Value, E> {
        self.inner.deserialize(respell(found, self.names))
    }
}

struct Variant<V> {
    inner: V,
    names: Names,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Variant<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one of {}", self.names.join(", "))
    }

    fn visit_str<E: Error>(self, found: &str) -> Result<V::Value, E> {
        // The parser would put its own "unknown variant" error at the key, not at the value.
        let unknown =
            |_| E::custom(crate::text::unknown("value", found, self.names.iter().copied()));
        self.inner.visit_enum(respell::<E>(found, self.names)).map_err(unknown)
    }
}

fn respell<E: Error>(found: &str, names: Names) -> StrDeserializer<'_, E> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase())
    }
    let known = names.iter().find(|name| letters(name).eq(letters(found)));
    StrDeserializer::new(known.copied().unwrap_or(found))
}
