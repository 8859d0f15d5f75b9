//! Learns the mix of requests, and keeps each node's waste model in step with it.

use std::sync::Arc;

use foldhash::HashMap;

use super::Ledger;
use crate::model::{Inventory, NodeName, Request};
use crate::placement::{Class, Mix, Supply, WasteModel};

#[derive(Clone, Default)]
pub(super) struct Forecast {
    pub mix: Mix,
    waste_models: Arc<HashMap<Class, Arc<WasteModel>>>,
}

impl Forecast {
    pub fn waste_model(&mut self, inventory: Option<&Inventory>) -> Option<Arc<WasteModel>> {
        let first = |class: &Class| Arc::new(self.mix.first_waste_model(class));
        let entry = Arc::make_mut(&mut self.waste_models).entry(Class::of(inventory?)?);
        Some(entry.or_insert_with_key(first).clone())
    }
}

impl Ledger {
    /// Counts a pod that wants cards, whether or not it gets them. Call it once for each pod.
    pub fn count_arrival(&mut self, request: &Request) {
        self.forecast.mix.arrive(request);
    }

    /// Gives every node a new waste model, if enough pods have arrived since the last one.
    pub fn review_mix(&mut self) {
        if !self.forecast.mix.review() {
            return;
        }
        let (mut classes, mut supply) = (Vec::<(NodeName, Class)>::new(), Supply::default());
        for info in self.nodes() {
            if let Some(class) = info.inventory().and_then(Class::of) {
                let size = (info.usage.cards.len(), info.to_ref().allocatable);
                *supply.entry(class.clone()).or_default().entry(size).or_default() += 1;
                classes.push((info.name.clone(), class));
            }
        }
        self.forecast.waste_models = Arc::new(self.forecast.mix.waste_models(&supply));
        for (node, class) in classes {
            let waste_model = self.forecast.waste_models.get(&class).cloned();
            self.update(&node, |info| info.waste_model = waste_model);
        }
    }
}
