//! How long a node's device plugin takes over a pod, learnt from binds that follow each other.

use super::Time;

/// HAMi's plugins make ten requests for a pod, at five a second.
const USUAL_SECONDS: f32 = 2.0;

#[derive(Clone)]
pub(super) struct HandOverTime {
    /// The median of three hand-overs in a row. Fewer prove nothing, since a rate limit lets the
    /// first through at once.
    settled: f32,
    /// The last three of this run, newest last.
    samples: Vec<f32>,
    /// When the present hand-over began, and its work.
    current: Option<(Time, f32)>,
}

impl Default for HandOverTime {
    fn default() -> Self {
        Self { settled: USUAL_SECONDS, samples: Vec::new(), current: None }
    }
}

impl HandOverTime {
    /// A hand-over begins, which ends the one before.
    pub fn begin(&mut self, now: Time, work: f32) {
        self.samples.extend(self.elapsed(now));
        if let [a, b, c] = self.samples[..] {
            self.settled = a.min(b).max(a.max(b).min(c));
            self.samples.remove(0);
        }
        self.current = (work > 0.0).then_some((now, work));
    }

    /// The node falls idle or pauses, so the time to the next hand-over says nothing.
    pub fn interrupt(&mut self) {
        self.current = None;
        self.samples.clear();
    }

    /// For a pod of one container. A plugin that slows down is believed at once.
    pub fn seconds(&self, now: Time) -> f32 {
        self.samples
            .last()
            .copied()
            .into_iter()
            .chain(self.elapsed(now))
            .fold(self.settled, f32::max)
    }

    fn elapsed(&self, now: Time) -> Option<f32> {
        self.current.map(|(began, work)| now.saturating_sub(began).as_secs_f32() / work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time after hand-overs of one container that begin at these seconds, and a rest.
    fn after(time: &mut HandOverTime, starts: &[f32]) -> f32 {
        starts.iter().for_each(|&at| time.begin(Time::from_secs_f32(at), 1.0));
        time.interrupt();
        time.seconds(Time::from_secs(1000))
    }

    #[test]
    fn only_a_run_of_quick_hand_overs_makes_a_plugin_count_as_quick() {
        let time = &mut HandOverTime::default();
        for start in [0.0, 10.0, 20.0, 30.0] {
            assert_eq!(after(time, &[start, start + 0.25]), 2.0);
        }
        assert_eq!(after(time, &[40.0, 40.25, 42.25, 44.25]), 2.0);
        assert_eq!(after(time, &[50.0, 50.25, 50.5, 60.0]), 0.25, "one stall is an accident");
        assert_eq!(after(time, &[70.0, 75.0, 80.0, 85.0]), 5.0);
    }

    #[test]
    fn a_hand_over_that_drags_on_counts_before_it_ends() {
        let mut time = HandOverTime::default();
        time.begin(Time::ZERO, 2.0);
        assert_eq!([1, 12].map(|now| time.seconds(Time::from_secs(now))), [2.0, 6.0]);
    }
}
