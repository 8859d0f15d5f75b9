use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Condition, Resources, slim_metadata};
use crate::model::Taint;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    addresses: Vec<NodeAddress>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAddress {
    r#type: String,
    address: String,
}

impl Node {
    /// How much of the resource the kubelet offers, if it lists it at all.
    pub fn offer(&self, resource: &str) -> Option<u64> {
        self.status.allocatable.get(resource).map(|amount| amount.lenient(0))
    }

    /// The taints that keep pods away. A cordon is one, as it is to the scheduler.
    pub fn hard_taints(&self) -> Vec<Taint> {
        let mut taints = self.spec.taints.clone();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        if self.spec.unschedulable && !taints.iter().any(Taint::is_cordon) {
            taints.insert(0, Taint::cordon());
        }
        taints
    }

    pub fn internal_address(&self) -> Option<&str> {
        self.status
            .addresses
            .iter()
            .find(|entry| entry.r#type == "InternalIP")
            .map(|entry| &*entry.address)
    }
}
