//! The changes that a vendor's tools expect to be made to a pod when it is created.

use serde_json::{Value, json};

use crate::k8s::objects::Pod;

pub struct Amendment<'a> {
    /// As it was submitted.
    pub pod: &'a Pod,
    pub manifest: &'a mut Value,
    /// Its scheduler or its queue may refuse resources that no node lists, so none is added needlessly.
    pub sparing: bool,
}

impl Amendment<'_> {
    /// `position` counts init containers first.
    pub fn set_amount(&mut self, position: usize, resource: &str, amount: u64) {
        for list in ["limits", "requests"] {
            self.merge(position, json!({"resources": {list: {resource: amount.to_string()}}}));
        }
    }

    pub fn set_variable(&mut self, position: usize, name: &str, value: &str) {
        let mut variables = self
            .container(position)
            .and_then(|container| container["env"].as_array().cloned())
            .unwrap_or_default();
        variables.retain(|variable| variable["name"] != name);
        variables.push(json!({"name": name, "value": value}));
        self.merge(position, json!({"env": variables}));
    }

    pub fn default_runtime_class(&mut self, name: &str) {
        if !name.is_empty() && self.manifest.pointer("/spec/runtimeClassName").is_none() {
            json_patch::merge(self.manifest, &json!({"spec": {"runtimeClassName": name}}));
        }
    }

    fn merge(&mut self, position: usize, change: Value) {
        if let Some(container) = self.container(position) {
            json_patch::merge(container, &change);
        }
    }

    fn container(&mut self, position: usize) -> Option<&mut Value> {
        self.manifest.pointer_mut(
            &match position.checked_sub(self.pod.spec.init_containers.len()) {
                Some(position) => format!("/spec/containers/{position}"),
                None => format!("/spec/initContainers/{position}"),
            },
        )
    }
}
