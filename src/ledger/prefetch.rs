//! Asks the CPU for a node before it is read. Thousands of nodes lie all over the heap, and waiting
//! for one to arrive from memory takes longer than evaluating it.

use super::NodeInfo;

const CACHE_LINE: usize = 64;
const INTO_L1: i32 = 0;

impl NodeInfo {
    #[inline]
    pub fn prefetch(&self) {
        prefetch(self);
    }

    /// Only what [`Self::waste_model`] and [`Self::links`] read.
    #[inline]
    pub fn prefetch_for_scoring(&self) {
        prefetch(&self.waste_model);
        prefetch(&self.links);
    }
}

#[inline]
pub(super) fn prefetch<T>(value: &T) {
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE) {
        let line = std::ptr::from_ref(value).wrapping_byte_add(offset);
        branches::prefetch_read_data::<_, INTO_L1>(line);
    }
}
