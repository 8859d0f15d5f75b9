//! A machine's hard rules: which numbers of cards a container may have, and how they must lie.

use super::Strings;

/// The first set that applies to a pod decides. If none does, any cards will do.
#[derive(Debug, PartialEq, Eq)]
pub struct Rules(pub Vec<RuleSet>);

#[derive(Debug, PartialEq, Eq)]
pub struct RuleSet {
    /// Labels that the pod must have.
    pub when: Strings,
    pub jobs: Jobs,
    /// The first that has the size decides. A size that none has is refused.
    pub allow: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Jobs {
    #[default]
    All,
    SinglePod,
    MultiPod,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    pub sizes: Vec<usize>,
    pub layout: Layout,
}

/// A group is a run of this many consecutive card indices, from a multiple of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Any,
    Within(u32),
    /// Whole groups. What the size leaves over comes from one more group.
    WholeGroups(u32),
    /// Equally many from each group.
    EvenlyAcross(u32),
    /// The same places in each group.
    PairedAcross(u32),
}

impl Rules {
    pub fn for_pod(&self, labels: &Strings, multi_pod: bool) -> Option<&RuleSet> {
        self.0.iter().find(|set| {
            let labelled = |(key, value): (&String, &String)| {
                labels.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
            };
            set.when.iter().all(labelled)
                && (set.jobs == Jobs::All || (set.jobs == Jobs::MultiPod) == multi_pod)
        })
    }
}

impl RuleSet {
    pub fn layout(&self, size: usize) -> Option<Layout> {
        self.allow.iter().find(|rule| rule.sizes.contains(&size)).map(|rule| rule.layout)
    }

    /// How many of `free` cards no allowed set of several cards could use.
    pub fn stranded(&self, free: usize) -> usize {
        let sizes = || self.allow.iter().flat_map(|rule| &rule.sizes).filter(|&&size| size > 1);
        let step = sizes().min().filter(|&least| sizes().all(|size| size % least == 0));
        step.map_or(0, |step| free % step)
    }
}
