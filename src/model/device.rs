//! What a DRA driver publishes about a card, as far as a claim can ask about it.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smol_str::SmolStr;

use super::Taint;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// Of all that a selector can read.
    pub digest: u64,
    pub driver: SmolStr,
    pub pool: SmolStr,
    pub name: SmolStr,
    /// In both lists, a name with no domain is in the driver's.
    pub attributes: Vec<(SmolStr, Attribute)>,
    pub capacity: Vec<(SmolStr, Capacity)>,
    /// Several claims may each consume a part of its capacity.
    pub is_shareable: bool,
    /// Allocating it has effects that we do not model, such as on shared counters.
    pub has_side_effects: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    Text(SmolStr),
    Version(SmolStr),
    /// Of a type that is newer than this release.
    Unknown,
}

/// One capacity of a device, with its request policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub value: u64,
    /// What a request consumes that does not name it.
    pub default: u64,
    pub min: u64,
    pub step: u64,
    /// In rising order. If there are any, a request consumes one of them.
    pub valid_values: Vec<u64>,
}

impl Device {
    /// The domain and the rest of an attribute's or a capacity's name.
    pub fn qualified<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.driver, name))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.find(&self.attributes, name)
    }

    pub fn capacity(&self, name: &str) -> Option<&Capacity> {
        self.find(&self.capacity, name)
    }

    pub fn text(&self, attribute: &str) -> Option<&str> {
        match self.attribute(attribute)? {
            Attribute::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn number(&self, attribute: &str) -> Option<i64> {
        match self.attribute(attribute)? {
            Attribute::Int(number) => Some(*number),
            _ => None,
        }
    }

    fn find<'a, T>(&self, list: &'a [(SmolStr, T)], name: &str) -> Option<&'a T> {
        let wanted = self.qualified(name);
        list.iter().find(|(own, _)| self.qualified(own) == wanted).map(|(_, value)| value)
    }
}

impl Capacity {
    /// What a request for this amount consumes, rounded up as the scheduler rounds it.
    pub fn consumed_by(&self, requested: u64) -> u64 {
        let above_min = requested.saturating_sub(self.min);
        let stepped = above_min.checked_next_multiple_of(self.step).unwrap_or(above_min);
        let listed = self.valid_values.iter().copied().find(|&value| value >= requested);
        listed.unwrap_or(self.min.saturating_add(stepped))
    }
}

/// A condition on devices, in a language that the model need not know.
pub trait DeviceTest: Debug + Send + Sync {
    fn text(&self) -> &str;
    fn admits(&self, device: &Device) -> bool;
}

/// Two are equal if their texts are.
#[derive(Clone, Debug)]
pub struct Predicate(pub Arc<dyn DeviceTest>);

impl PartialEq for Predicate {
    fn eq(&self, other: &Self) -> bool {
        self.0.text() == other.0.text()
    }
}

impl Eq for Predicate {}

impl Hash for Predicate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text().hash(state);
    }
}
