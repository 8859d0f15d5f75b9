//! What a workload's own object says while it has no pods.

use kube::core::DynamicObject;
use serde_json::Value;

use super::{JobName, kinds};
use crate::k8s::objects::Object;

/// The kinds in [`kinds::all`] that users create, since a watch does not always name its objects' kind.
const KINDS: [&str; 11] = [
    "Job",
    "JobSet",
    "RayCluster",
    "LeaderWorkerSet",
    "AscendJob",
    "PyTorchJob",
    "TFJob",
    "PaddleJob",
    "XGBoostJob",
    "JAXJob",
    "MPIJob",
];

#[derive(Clone)]
pub struct JobObject {
    pub job: JobName,
    /// Kueue keeps a job so until it admits it.
    pub is_suspended: bool,
}

impl JobObject {
    /// Beside [`kinds::FIELDS`].
    pub const FIELDS: [&str; 4] = [
        "spec/suspend",
        "spec/runPolicy/suspend",
        "spec/template/spec/containers/*/resources/limits",
        "spec/workerGroupSpecs/*/template/spec/containers/*/resources/limits",
    ];

    /// `None` unless its pods would ask for devices.
    pub fn read(kind: &str, object: &DynamicObject) -> Option<Self> {
        let (singular, _) = kind.split_once("s.")?;
        let kind = KINDS.into_iter().find(|it| it.eq_ignore_ascii_case(singular))?;
        let spec = &object.data["spec"];
        has_device_limit(spec).then(|| Self {
            job: JobName { kind: kind.into(), name: object.name().into() },
            is_suspended: spec["suspend"] == true || spec["runPolicy"]["suspend"] == true,
        })
    }
}

fn has_device_limit(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_device_limit),
        Value::Object(fields) => {
            kinds::limits_devices(value) || fields.values().any(has_device_limit)
        }
        _ => false,
    }
}
