//! Learns the mix of requests, and keeps each node's outlook in step with it.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Books, Ledger, Room};
use crate::model::{Inventory, NodeName, Request};
use crate::placement::{Class, Mix, Outlook, Supply};

#[derive(Clone, Default)]
pub(super) struct Forecast {
    pub mix: Mix,
    outlooks: HashMap<Class, Arc<Outlook>>,
}

impl Forecast {
    pub fn outlook(&mut self, inventory: Option<&Inventory>) -> Option<Arc<Outlook>> {
        let draw_up = |class: &Class| Arc::new(self.mix.first_outlook(class));
        Some(self.outlooks.entry(Class::of(inventory?)?).or_insert_with_key(draw_up).clone())
    }
}

impl Ledger {
    /// Counts a pod that wants cards, whether or not it gets them. Once for each pod.
    pub fn note_arrival(&self, request: &Request) {
        self.books.lock().forecast.mix.arrive(request);
    }

    /// Gives every node a new outlook, if enough pods have arrived since the last.
    pub fn review_mix(&self) {
        let mut books = self.books.lock();
        if books.forecast.mix.review() {
            self.renew_outlooks(&mut books);
        }
    }

    fn renew_outlooks(&self, books: &mut Books) {
        let mut nodes: Vec<(NodeName, Class)> = Vec::new();
        let mut supply = Supply::default();
        self.for_each_node(|name, state| {
            if let Some((inventory, class)) =
                state.inventory().and_then(|inventory| Some((inventory, Class::of(inventory)?)))
            {
                let size = (inventory.cards().len(), state.host().allocatable);
                *supply.entry(class.clone()).or_default().entry(size).or_default() += 1;
                nodes.push((name.clone(), class));
            }
        });
        books.forecast.outlooks = books.forecast.mix.outlooks(&supply);
        for (name, class) in nodes {
            let outlook = books.forecast.outlooks.get(&class).cloned();
            self.change(books, &name, |state| {
                state.outlook = outlook;
                Room::NotGained
            });
        }
    }
}
