//! The parts of the objects of resource.k8s.io that we read. Where an object has a field that we
//! do not know, we note that, and leave the choice of its devices to the scheduler.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use smol_str::SmolStr;

use super::expression::Expression;
use crate::k8s::objects::{Quantity, Resources};
use crate::model::{Attribute, Capacity, Device, NodeName, Taint, Uid};

/// Whether an object has other fields with a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct HasOthers(pub bool);

impl<'de> Deserialize<'de> for HasOthers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_set = |value: &Value| {
            !matches!(value, Value::Null | Value::Bool(false))
                && value.as_array().is_none_or(|items| !items.is_empty())
        };
        Ok(Self(Map::deserialize(deserializer)?.values().any(is_set)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: SmolStr,
    /// Empty for devices that several nodes can reach.
    pub node_name: NodeName,
    pub pool: Pool,
    pub devices: Vec<WrittenDevice>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub name: SmolStr,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WrittenDevice {
    name: SmolStr,
    attributes: BTreeMap<SmolStr, WrittenAttribute>,
    capacity: BTreeMap<SmolStr, WrittenCapacity>,
    allow_multiple_allocations: bool,
    taints: Vec<Taint>,
    #[serde(flatten)]
    others: HasOthers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenAttribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<SmolStr>,
    version: Option<SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenCapacity {
    value: Option<Quantity>,
    request_policy: RequestPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Resources,
}

impl WrittenDevice {
    pub fn read(self, driver: &SmolStr, pool: &SmolStr) -> Device {
        let attribute = |it: WrittenAttribute| {
            let texts = it.string.map(Attribute::Text).or(it.version.map(Attribute::Version));
            let known = it.bool.map(Attribute::Bool).or(it.int.map(Attribute::Int)).or(texts);
            known.unwrap_or(Attribute::Unknown)
        };
        let amount = |quantity: Option<&Quantity>| quantity.map_or(0, |it| it.lenient(0));
        let capacity =
            |WrittenCapacity { value, request_policy: policy }: &WrittenCapacity| Capacity {
                value: amount(value.as_ref()),
                default: amount(policy.default.as_ref().or(value.as_ref())),
                min: amount(policy.valid_range.get("min")),
                step: amount(policy.valid_range.get("step")),
                valid_values: policy.valid_values.iter().map(|it| it.lenient(0)).collect(),
            };
        let is_exact =
            |it: &WrittenCapacity| it.value.as_ref().is_some_and(|it| it.whole().is_ok());
        let mut device = Device {
            digest: 0,
            driver: driver.clone(),
            pool: pool.clone(),
            name: self.name,
            attributes: self.attributes.into_iter().map(|(key, it)| (key, attribute(it))).collect(),
            capacity: self.capacity.iter().map(|(key, it)| (key.clone(), capacity(it))).collect(),
            is_shareable: self.allow_multiple_allocations,
            has_side_effects: self.others.0 || !self.capacity.values().all(is_exact),
            taints: self.taints,
        };
        // The seed is secret, so nobody can make two devices share their answers.
        static HASHER: std::sync::LazyLock<std::hash::RandomState> =
            std::sync::LazyLock::new(Default::default);
        device.digest =
            HASHER.hash_one((driver, &device.attributes, &device.capacity, device.is_shareable));
        device
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct DeviceSelector {
    #[serde(default = "CelSelector::unknown")]
    cel: CelSelector,
}

#[derive(Clone, Debug, Deserialize)]
struct CelSelector {
    expression: Expression,
}

impl CelSelector {
    /// Stands for a selector in another language. It has no answer for any device.
    fn unknown() -> Self {
        Self { expression: Expression::new("") }
    }
}

pub fn expressions(selectors: &[DeviceSelector]) -> impl Iterator<Item = &Expression> + Clone {
    selectors.iter().map(|selector| &selector.cel.expression)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub selectors: Vec<DeviceSelector>,
    pub extended_resource_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintRuleSpec {
    /// Without one, the rule taints no device.
    pub device_selector: Option<TaintSelector>,
    pub taint: Taint,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintSelector {
    pub driver: Option<SmolStr>,
    pub pool: Option<SmolStr>,
    pub device: Option<SmolStr>,
    pub device_class_name: Option<String>,
    pub selectors: Vec<DeviceSelector>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: String,
    pub exactly: Option<ExactRequest>,
    pub first_available: Vec<ExactRequest>,
}

/// A request's `exactly`, or one of its subrequests.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactRequest {
    /// Only of a subrequest.
    pub name: String,
    pub device_class_name: String,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: String,
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: CapacityRequests,
    #[serde(flatten)]
    pub others: HasOthers,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct CapacityRequests {
    pub requests: Resources,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraint {
    /// All, if it is empty.
    requests: Vec<String>,
    pub match_attribute: Option<SmolStr>,
}

impl DeviceRequest {
    /// Best first, each with its name as a result gives it.
    pub fn options(&self) -> impl Iterator<Item = (String, &ExactRequest)> {
        let subrequests = self.first_available.iter();
        let exactly = self.exactly.iter().map(|only| (self.name.clone(), only));
        exactly.chain(subrequests.map(|it| (format!("{}/{}", self.name, it.name), it)))
    }
}

impl ClaimSpec {
    /// Every request and subrequest.
    pub fn options(&self) -> impl Iterator<Item = &ExactRequest> {
        self.devices.requests.iter().flat_map(|it| it.exactly.iter().chain(&it.first_available))
    }

    pub fn request(&self, name: &str) -> Option<&ExactRequest> {
        let mut options = self.devices.requests.iter().flat_map(DeviceRequest::options);
        options.find(|(own, _)| own == name).map(|(_, request)| request)
    }
}

impl Constraint {
    /// `request` is named as a result names it.
    pub fn covers(&self, request: &str) -> bool {
        let parent = request.split('/').next();
        self.requests.is_empty()
            || self.requests.iter().any(|own| own == request || Some(own.as_str()) == parent)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub allocation: Option<AllocationResult>,
    pub reserved_for: Vec<Consumer>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocationResult {
    pub devices: DeviceResults,
    node_selector: Option<NodeSelector>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct DeviceResults {
    pub results: Vec<DeviceResult>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceResult {
    pub request: String,
    pub driver: SmolStr,
    pub pool: SmolStr,
    pub device: SmolStr,
    pub admin_access: bool,
    #[serde(rename = "shareID")]
    pub share_id: Option<String>,
    pub consumed_capacity: Resources,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub resource: String,
    pub name: String,
    pub uid: Uid,
}

impl AllocationResult {
    /// The one node that its selector names.
    pub fn node(&self) -> Option<&str> {
        let [term] = &self.node_selector.as_ref()?.node_selector_terms[..] else { return None };
        let mut rules = term.match_fields.iter().flatten();
        match &rules.find(|it| it.key == "metadata.name" && it.operator == "In")?.values.as_ref()?[..]
        {
            [node] => Some(node),
            _ => None,
        }
    }
}

impl ExactRequest {
    /// Whether it asks for a number of devices, and for nothing that this release does not know.
    pub fn is_exact_count(&self) -> bool {
        !self.others.0 && matches!(&*self.allocation_mode, "" | "ExactCount")
    }
}
