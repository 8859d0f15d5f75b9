//! Checks what the plugin has reported of a pod's whole chips.

use std::collections::BTreeSet;

use serde_json::Value;

use super::handshake::{REAL, alias, configuration_key};
use super::{RESOURCES, chip_number};
use crate::device::codec::Flaw;
use crate::k8s::objects::{self, Object, Pod};
use crate::model::Inventory;
use crate::text::comma_list;
use crate::workload::DISTRIBUTED;

pub fn audit(pod: &Pod, resource: &str, inventory: &Inventory) -> Option<Flaw> {
    let recorded = pod.annotation(resource).or(pod.annotation(REAL))?;
    let physical = |name: &str| {
        inventory.card(&alias(name)).map(|card| card.index).or_else(|| chip_number(name))
    };
    let mut chips: BTreeSet<u32> = comma_list(recorded).filter_map(physical).collect();
    if let Some(real) = pod.annotation(REAL) {
        let told =
            std::mem::replace(&mut chips, comma_list(real).filter_map(chip_number).collect());
        if told != chips && pod.annotation(resource).is_some() {
            return Some(Flaw::OtherCards { recorded: recorded.into(), real: real.into() });
        }
    }
    // Only training chips have a rank table.
    let key = configuration_key(RESOURCES[..2].iter().find(|&&training| training == resource)?);
    let is_needed = pod.annotation(DISTRIBUTED) == Some("true")
        || pod.label("training.kubeflow.org/operator-name").is_some();
    let why = check_configuration(pod.annotation(&key), &chips, is_needed).err()?;
    Some(Flaw::RankTable { key, why, is_needed })
}

fn check_configuration(
    text: Option<&str>,
    chips: &BTreeSet<u32>,
    needs_network: bool,
) -> Result<(), String> {
    let configuration: Value =
        objects::json(text.ok_or("is missing")?).map_err(|why| format!("is unreadable: {why}"))?;
    let is_blank = |field: &Value| field.as_str().is_none_or(str::is_empty);
    if is_blank(&configuration["server_id"]) {
        return Err("has no server_id".into());
    }
    let devices = configuration["devices"].as_array().map_or(&[][..], Vec::as_slice);
    chips.iter().try_for_each(|chip| {
        match devices.iter().find(|device| device["device_id"].as_str() == Some(&chip.to_string()))
        {
            None => Err(format!("does not list chip {chip}")),
            Some(device)
                if needs_network
                    && is_blank(&device["device_ip"])
                    && device["levelList"].is_null() =>
            {
                Err(format!("has no device_ip for chip {chip}"))
            }
            Some(_) => Ok(()),
        }
    })
}
