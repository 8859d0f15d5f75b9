//! Device plugins that are declared as data: those of HAMi's family, and those that only count.

mod codec;
mod file;

use std::sync::Arc;

pub use file::{Declarations, KEY};

use super::codec::Codec;
use super::counted::Counted;
use super::hami::{DeviceConfig, VendorConfig};
use crate::model::DevicePlugin;
use codec::Declared;
use file::Declaration;

/// For the built-in declarations and the operator's own, under the names in HAMi's configuration.
pub fn codecs(config: &DeviceConfig) -> Vec<Box<dyn Codec>> {
    let mut all = Vec::new();
    for declaration in Declarations::built_in().overlaid_with(&config.declared) {
        let blocks =
            config.vendors.iter().filter(|(key, _)| Some(key) == declaration.hami_config.as_ref());
        let mut models = declaration.models.clone();
        models.extend(
            blocks
                .filter_map(|(_, block)| block.model.clone())
                .filter(|it| !declaration.models.contains(it)),
        );
        match declaration.models.is_empty() {
            true => all.push(declaration),
            false => all.extend(models.iter().map(|model| declaration.for_model(model))),
        }
    }
    config.vendors.iter().for_each(|(key, block)| rename(&mut all, key, block));

    let codec = |it: &Declaration| -> Box<dyn Codec> {
        let cards = match it.models.first() {
            Some(model) => format!("{} {model} cards", it.vendor()),
            None => format!("{} cards", it.vendor()),
        };
        let id = format!("declared:{}", it.name);
        if it.register.is_some() {
            return Box::new(Declared::new(
                DevicePlugin::hami(&id, it.vendor(), &cards),
                it.clone(),
            ));
        }
        // A plugin of HAMi's family may offer the same resource, in slots.
        let namesakes = all.iter().filter(|other| other.count == it.count);
        let plugin: Arc<DevicePlugin> = DevicePlugin::plain(&id, it.vendor(), &cards);
        Box::new(Counted {
            plugin,
            resource: it.count.clone(),
            registers: namesakes.clone().filter_map(|other| other.register.clone()).collect(),
            slicing: namesakes.flat_map(Declaration::slicing).collect(),
        })
    };
    all.iter().map(codec).collect()
}

/// Hygon's two spellings share a block, which is then about the one whose count it names.
fn rename(all: &mut [Declaration], key: &str, block: &VendorConfig) {
    let is_meant = |it: &Declaration| {
        it.hami_config.as_deref() == Some(key) && it.models.first() == block.model.as_ref()
    };
    let named = all.iter().position(|it| is_meant(it) && Some(&it.count) == block.count.as_ref());
    let Some(own) = named.or_else(|| all.iter().position(is_meant)).map(|at| &mut all[at]) else {
        return;
    };
    own.count = block.count.clone().unwrap_or(own.count.clone());
    if let Some(memory) = &mut own.memory {
        memory.0.resource = block.memory.clone().unwrap_or(memory.0.resource.clone());
        memory.0.unit_mib = memory.0.unit_mib.saturating_mul(block.memory_factor.max(1));
    }
    if let Some(cores) = &mut own.cores {
        cores.0.resource = block.cores.clone().unwrap_or(cores.0.resource.clone());
    }
}
