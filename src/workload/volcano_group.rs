//! What Volcano's PodGroup says of why its pods may wait, apart from cards.

use kube::core::DynamicObject;
use serde_json::Value;

use super::JobName;
use crate::k8s::objects::Object;

#[derive(Clone)]
pub struct VolcanoGroup {
    /// That of the group's owner, if it has one.
    pub job: JobName,
    pub queue: String,
    /// Its queue has not admitted it yet.
    pub is_pending: bool,
    pub wants_devices: bool,
    /// The widest HyperNode that its pods may span, such as `tier 2`.
    pub highest_tier: Option<String>,
}

impl VolcanoGroup {
    pub const FIELDS: [&str; 4] =
        ["spec/queue", "spec/minResources", "spec/networkTopology", "status/phase"];

    pub fn read(group: &DynamicObject) -> Self {
        let (spec, mut owners) =
            (&group.data["spec"], group.metadata.owner_references.iter().flatten());
        let (kind, name) =
            owners.next().map_or(("PodGroup", group.name()), |it| (&it.kind, &it.name));
        let topology = Some(&spec["networkTopology"]).filter(|it| it["mode"] != "soft");
        let tier = |topology: &Value| {
            let number = topology["highestTierAllowed"].as_u64().map(|it| it.to_string());
            Some(format!(
                "tier {}",
                number.or(topology["highestTierName"].as_str().map(Into::into))?
            ))
        };
        let mut resources = spec["minResources"].as_object().into_iter().flatten();
        Self {
            wants_devices: resources.any(|(name, _)| name.contains('/') && name != "count/pods"),
            job: JobName { kind: kind.into(), name: name.into() },
            queue: spec["queue"].as_str().filter(|it| !it.is_empty()).unwrap_or("default").into(),
            is_pending: group.data["status"]["phase"] == "Pending",
            highest_tier: topology.and_then(tier),
        }
    }
}
