//! The parts of Kubernetes objects that we read. The rest is skipped while parsing, which makes a
//! watch event several times cheaper than with the full types.

pub mod annotations;
mod metadata;
mod node;
mod pod;
mod quantity;
mod selector;

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as full;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use metadata::Object;
pub use node::Node;
pub use pod::{Affinity, Condition, Container, JobHints, Pod};
pub use quantity::Quantity;
pub use selector::LabelSelector;

pub use crate::model::Strings;
use crate::text::{printable, quoted};
use crate::yaml;
use metadata::slim_metadata;

pub type Resources = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ConfigMap {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub data: Strings,
}

/// Lets the client fetch a slim type from the same place as its full counterpart.
macro_rules! served_as {
    ($($slim:ty => $full:ty),*) => {$(
        impl kube::Resource for $slim {
            type DynamicType = ();
            type Scope = <$full as kube::Resource>::Scope;

            fn kind(_: &()) -> Cow<'_, str> { <$full>::kind(&()) }
            fn group(_: &()) -> Cow<'_, str> { <$full>::group(&()) }
            fn version(_: &()) -> Cow<'_, str> { <$full>::version(&()) }
            fn plural(_: &()) -> Cow<'_, str> { <$full>::plural(&()) }
            fn meta(&self) -> &ObjectMeta { &self.metadata }
            fn meta_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
        }
    )*};
}

served_as!(Node => full::Node, Pod => full::Pod, ConfigMap => full::ConfigMap);

/// Whether `text` could name an object. Only such text may go into a URL or a node lock.
pub fn is_name(text: &str) -> bool {
    let legal = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'.';
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(legal)
}

/// Whether `text` is a name under a domain, as those of extended resources and annotations are.
pub fn is_key(text: &str) -> bool {
    text.split_once('/').is_some_and(|(domain, name)| {
        is_name(domain)
            && name.len() <= 63
            && is_name(&name.replace('_', "-"))
            && name.ends_with(|c: char| c.is_ascii_alphanumeric())
    })
}

/// An object of an unknown kind is passed over, and one with a mangled kind must not be.
pub fn check_kind(kind: &str) -> Result<(), String> {
    let is_legal = kind.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
    is_legal.then_some(()).ok_or_else(|| format!("{} is not a kind of object", quoted(kind)))
}

/// Parses JSON. The error repeats only a little of the text, which may be huge.
pub fn json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let error = yaml::Error::from(error);
        yaml::Error { message: printable(&error.message), ..error }.to_string()
    })
}
