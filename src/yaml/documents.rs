//! Kubernetes manifests and dumps: JSON or YAML, of one document or several.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, tidy};

/// As it is, if it can be read so: tidying would also change the quotes inside values.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    strictly(text).or_else(|_| tidy::read_tidied(text, strictly))
}

fn strictly<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    // YAML in flow style starts with a brace too, but leaves its keys bare or has separators.
    let inside = text.trim_start().strip_prefix('{').map(str::trim_start);
    if inside.is_some_and(|inside| inside.starts_with('"')) && !text.contains("\n---") {
        return serde_json::Deserializer::from_str(text.trim_end())
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(Error::from);
    }
    // These are bounded by the size of the text, unlike what aliases can expand to.
    let most = 2 * text.len() + 1000;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 2 * most, max_nodes: most, max_total_scalar_bytes: most + (1 << 24), max_documents: most },
    };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

/// To Kubernetes, a field that is null is one that is absent.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
