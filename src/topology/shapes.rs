use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Links;
use crate::model::LinkMatrix;

/// Builds each machine shape once, and forgets it with its last node.
#[derive(Default)]
pub struct Shapes(Mutex<HashMap<LinkMatrix, Weak<Links>>>);

impl Shapes {
    pub fn get(&self, matrix: LinkMatrix) -> Arc<Links> {
        let mut shapes = self.0.lock();
        if let Some(links) = shapes.get(&matrix).and_then(Weak::upgrade) {
            return links;
        }
        let links = Arc::new(Links::new(matrix.clone()));
        shapes.retain(|_, shape| shape.strong_count() > 0);
        shapes.insert(matrix, Arc::downgrade(&links));
        links
    }
}
