//! The rules between the members of a gang: pod affinity, anti-affinity and levels of the fabric.
//! The scheduler's verdict on one member cannot cover them, since the others are not bound yet.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::member::group_of;
use super::{Candidate, GangMember};
use crate::model::Member;

/// Counts the members that have a node so far.
#[derive(Clone)]
pub struct Affinities<'a> {
    own: &'a GangMember,
    /// Each run of so many ranks stays in one group of the level.
    levels: Vec<(u32, Option<&'a str>)>,
    in_domain: HashMap<(Rule, Option<u64>), Count>,
    anywhere: HashMap<Rule, Count>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Rule {
    Term(usize),
    Level { position: usize, run: u32 },
}

/// The members that have a rule, and those that it selects.
#[derive(Clone, Copy, Default)]
struct Count {
    having: isize,
    selected: isize,
}

/// What one rule has to do with one member on one node.
struct Involvement {
    rule: Rule,
    is_anti: bool,
    has: bool,
    is_selected: bool,
    /// `None` if the node lacks the label or the level.
    domain: Option<u64>,
}

impl<'a> Affinities<'a> {
    /// With the members that are placed already. The tree minds the levels itself.
    pub fn new(own: &'a GangMember, candidates: &[Candidate], with_levels: bool) -> Self {
        let whole = own.required.iter().map(|level| (u32::MAX, Some(level.as_str())));
        let runs =
            own.runs.iter().filter(|run| !run.soft).map(|run| (run.pods, run.level.as_deref()));
        let levels = whole.chain(runs).filter(|_| with_levels).collect();
        let mut affinities =
            Self { own, levels, in_domain: HashMap::default(), anywhere: HashMap::default() };
        for node in candidates {
            for member in node.placed.iter().filter_map(|&rank| own.gang.member(rank)) {
                affinities.count(member, node, 1);
            }
        }
        affinities
    }

    pub fn admit(&self, member: &Member, node: &Candidate) -> bool {
        self.involvements(member, node).all(
            |Involvement { rule, is_anti, has, is_selected, domain }| {
                let here = self.in_domain.get(&(rule, domain)).copied().unwrap_or_default();
                let all = self.anywhere.get(&rule).copied().unwrap_or_default();
                if is_anti {
                    return domain.is_none()
                        || !(has && here.selected > 0 || is_selected && here.having > 0);
                }
                let finds_company = domain.is_some() && (all.selected == 0 || here.selected > 0);
                // The first member that a term selects must join all that have counted on it.
                let joins_followers = all.selected > 0 || here.having == all.having;
                (!has || finds_company) && (!is_selected || joins_followers)
            },
        )
    }

    /// Adds the member with a `change` of 1, or takes it back with -1.
    pub fn count(&mut self, member: &Member, node: &Candidate, change: isize) {
        for it in self.involvements(member, node).collect::<Vec<_>>() {
            let here = self.in_domain.entry((it.rule, it.domain)).or_default();
            for count in [here, self.anywhere.entry(it.rule).or_default()] {
                count.having += change * isize::from(it.has);
                count.selected += change * isize::from(it.is_selected);
            }
        }
    }

    /// Nodes on which this differs cannot both have one of these members.
    pub fn common_domains(
        &self,
        members: &[&Member],
        node: &Candidate,
    ) -> impl Fn(&Candidate) -> Vec<Option<u64>> {
        let binds_all = |it: &Involvement| match it.rule {
            Rule::Level { position, .. } => self.levels[position].0 == u32::MAX,
            Rule::Term(bit) => {
                !it.is_anti
                    && members.iter().all(|it| (it.terms.own & it.terms.selecting) >> bit & 1 == 1)
            }
        };
        let first = members.first().copied();
        let rules: Vec<Rule> = first
            .iter()
            .flat_map(|it| self.involvements(it, node))
            .filter(binds_all)
            .map(|it| it.rule)
            .collect();
        move |node| {
            let involvements = first.iter().flat_map(|it| self.involvements(it, node));
            involvements.filter(|it| rules.contains(&it.rule)).map(|it| it.domain).collect()
        }
    }

    fn involvements(&self, member: &Member, node: &Candidate) -> impl Iterator<Item = Involvement> {
        let terms = self.own.gang.terms.iter().enumerate().filter_map(|(bit, term)| {
            let [has, is_selected] =
                [member.terms.own, member.terms.selecting].map(|bits| bits >> bit & 1 == 1);
            (has || is_selected).then(|| {
                let domain = node.labels.value_digest(&term.topology_key).map(u64::from);
                Involvement {
                    rule: Rule::Term(bit),
                    is_anti: term.is_anti,
                    has,
                    is_selected,
                    domain,
                }
            })
        });
        let levels = self.levels.iter().enumerate().map(|(position, &(pods, level))| Involvement {
            rule: Rule::Level { position, run: member.rank / pods },
            is_anti: false,
            has: true,
            is_selected: true,
            domain: group_of(node.name, node.node.address, level)
                .map(|group| foldhash::quality::FixedState::default().hash_one(group)),
        });
        terms.chain(levels)
    }
}
