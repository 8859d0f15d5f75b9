//! The NVIDIA plugin's settings for single nodes.

use serde_json::{Value, json};

pub const KEY: &str = "config.json";
pub const PREFERRED_ALLOCATION: &str = "enablegetpreferredallocation";

/// The nodes on which the plugin mounts the kubelet's choice of cards, and not ours.
pub fn nodes_where_the_kubelet_picks(text: &str) -> Vec<String> {
    let config: Value = crate::yaml::parse(text).unwrap_or_default();
    let entries = field(&config, "nodeconfig").and_then(Value::as_array).into_iter().flatten();
    let mut nodes = Vec::new();
    // A node's last entry counts.
    for entry in entries {
        let Some(name) = field(entry, "name").and_then(Value::as_str) else { continue };
        nodes.retain(|node| node != name);
        if field(entry, PREFERRED_ALLOCATION) == Some(&Value::Bool(true)) {
            nodes.push(name.to_owned());
        }
    }
    nodes
}

/// The part that is read, for a snapshot. `None` if there is none, as in another program's file.
pub fn redacted(text: &str) -> Option<String> {
    let entry = |name| json!({"name": name, PREFERRED_ALLOCATION: true});
    let entries: Value = nodes_where_the_kubelet_picks(text).into_iter().map(entry).collect();
    text.to_lowercase().contains("nodeconfig").then(|| json!({"nodeconfig": entries}).to_string())
}

/// Go matches keys in any case.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object
        .as_object()?
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}
