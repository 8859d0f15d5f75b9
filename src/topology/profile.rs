//! Hardware as data: which nodes a profile is for, their links, and their hard rules.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::model::{
    Card, Inventory, Jobs, Layout, Link, LinkMatrix, MAX_CARDS, Rule, RuleSet, Rules, Strings,
};
use crate::text::{comma_list, glob, quoted};
use crate::yaml::{self, AnyCase, Error};

#[allow(clippy::expect_used, reason = "no input reaches it, and tests read every built-in profile")]
pub static BUILT_IN: LazyLock<Vec<Arc<Profile>>> = LazyLock::new(|| {
    let load = |text| Profile::new(yaml::parse::<AnyCase<Written>>(text)?.0).map(Arc::new);
    let texts = include!(concat!(env!("OUT_DIR"), "/hardware.rs"));
    texts.into_iter().map(load).collect::<Result<_, _>>().expect("the built-in profiles are valid")
});

/// The rules, if any, of the built-in profile that has this name or alias.
pub fn rules_named(name: &str) -> Result<Option<Arc<Rules>>, String> {
    let found =
        BUILT_IN.iter().find(|profile| profile.names().any(|own| own.eq_ignore_ascii_case(name)));
    let unknown = || {
        crate::text::unknown("policy", name, BUILT_IN.iter().flat_map(|profile| profile.names()))
    };
    found.map(|profile| profile.rules.clone()).ok_or_else(unknown)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: String,
    aliases: Vec<String>,
    vendor: Option<String>,
    pub matches: Vec<Match>,
    pub guesses: Vec<Match>,
    /// The first entry that covers a pair decides.
    links: Vec<(Reach, Link)>,
    pub rules: Option<Arc<Rules>>,
}

/// Every condition that is given must hold. Texts are globs.
#[derive(Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Match {
    labels: Strings,
    model: Option<String>,
    cards: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
enum Reach {
    All,
    Groups(u32),
    Pairs(Vec<[u32; 2]>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Profile")]
pub struct Written {
    name: String,
    aliases: Vec<String>,
    vendor: Option<String>,
    r#match: Vec<AnyCase<Match>>,
    guess: Vec<AnyCase<Match>>,
    links: Vec<AnyCase<WrittenLinks>>,
    rules: Vec<AnyCase<WrittenRuleSet>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Links")]
struct WrittenLinks {
    #[schemars(with = "String")]
    link: Spanned<String>,
    #[schemars(with = "Option<u32>")]
    groups: Option<Spanned<u32>>,
    pairs: Option<Vec<[u32; 2]>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "RuleSet")]
struct WrittenRuleSet {
    when: Strings,
    jobs: AnyCase<Jobs>,
    allow: Vec<AnyCase<WrittenRule>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Rule")]
struct WrittenRule {
    /// Numbers, or ranges such as 1-4.
    #[schemars(with = "Vec<serde_json::Value>")]
    sizes: Spanned<Vec<String>>,
    #[schemars(with = "Option<u32>")]
    within: Option<Spanned<u32>>,
    #[schemars(with = "Option<u32>")]
    whole_groups: Option<Spanned<u32>>,
    #[schemars(with = "Option<u32>")]
    evenly_across: Option<Spanned<u32>>,
    #[schemars(with = "Option<u32>")]
    paired_across: Option<Spanned<u32>>,
}

impl Profile {
    pub fn new(written: Written) -> Result<Self, Error> {
        let links = written.links.into_iter().map(|AnyCase(entry)| {
            let link = entry.link.value.parse().map_err(|why| Error::at(&entry.link, why))?;
            let reach = match (entry.groups, entry.pairs) {
                (None, None) => Reach::All,
                (Some(size), None) => Reach::Groups(group_size(&size)?),
                (None, Some(pairs)) => Reach::Pairs(pairs),
                (Some(size), Some(_)) => {
                    return Err(Error::at(&size, "give groups or pairs, not both".into()));
                }
            };
            Ok((reach, link))
        });
        let sets = written.rules.into_iter().map(|AnyCase(set)| {
            let allow = set
                .allow
                .into_iter()
                .map(|AnyCase(written)| rule(written))
                .collect::<Result<_, _>>()?;
            Ok(RuleSet { when: set.when, jobs: set.jobs.0, allow })
        });
        let sets: Vec<RuleSet> = sets.collect::<Result<_, Error>>()?;
        let plain = |matches: Vec<AnyCase<Match>>| {
            matches.into_iter().map(|AnyCase(entry)| entry).collect()
        };
        Ok(Self {
            name: written.name.trim().to_lowercase(),
            aliases: written.aliases,
            vendor: written.vendor,
            matches: plain(written.r#match),
            guesses: plain(written.guess),
            links: links.collect::<Result<_, _>>()?,
            rules: (!sets.is_empty()).then(|| Arc::new(Rules(sets))),
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.aliases.iter().chain([&self.name]).map(String::as_str)
    }

    pub fn fits(&self, conditions: &[Match], labels: &Strings, inventory: &Inventory) -> bool {
        let cards = inventory.cards();
        let holds = |condition: &Match| {
            (condition.labels.iter())
                .all(|(key, value)| labels.get(key).is_some_and(|own| glob(value, own)))
                && condition
                    .model
                    .as_ref()
                    .is_none_or(|model| cards.iter().all(|card| glob(model, &card.model)))
                && condition.cards.is_none_or(|count| count == inventory.size)
        };
        let vendor = &inventory.kind().plugin.vendor;
        self.vendor.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(vendor))
            && conditions.iter().any(holds)
    }

    /// Pairs that the profile does not cover keep their link in `otherwise`.
    pub fn links(&self, cards: &[Card], otherwise: &LinkMatrix) -> LinkMatrix {
        // Which units of a pool a pod gets is not ours to say, so only the worst link is certain.
        let everywhere = self.links.iter().any(|(reach, _)| *reach == Reach::All);
        let worst = self.links.iter().map(|&(_, link)| link).min().filter(|_| everywhere);
        LinkMatrix::from_fn(cards.len(), |first, second| {
            let [a, b] = [cards[first].index, cards[second].index];
            let covers = |(reach, _): &&(Reach, Link)| match reach {
                Reach::All => true,
                Reach::Groups(size) => a / size == b / size,
                Reach::Pairs(pairs) => pairs.contains(&[a, b]) || pairs.contains(&[b, a]),
            };
            let own = if cards[second].pool.is_some() {
                worst
            } else {
                self.links.iter().find(covers).map(|&(_, link)| link)
            };
            own.unwrap_or_else(|| otherwise.between(first, second))
        })
    }
}

fn rule(written: WrittenRule) -> Result<Rule, Error> {
    let mut sizes = BTreeSet::new();
    for text in written.sizes.value.iter().flat_map(|text| comma_list(text)) {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last @ ..=MAX_CARDS)) if first <= last => {
                sizes.extend(first..=last)
            }
            _ => {
                return Err(Error::at(
                    &written.sizes,
                    format!("{} is not a size or a range within 1-{MAX_CARDS}", quoted(text)),
                ));
            }
        }
    }
    let layouts = [
        (written.within, Layout::Within as fn(u32) -> Layout),
        (written.whole_groups, Layout::WholeGroups),
        (written.evenly_across, Layout::EvenlyAcross),
        (written.paired_across, Layout::PairedAcross),
    ];
    let mut given = layouts.into_iter().filter_map(|(size, layout)| Some((size?, layout)));
    let layout = match (given.next(), given.next()) {
        (None, _) => Layout::Any,
        (Some((size, layout)), None) => layout(group_size(&size)?),
        (_, Some((second, _))) => {
            return Err(Error::at(&second, "a rule may have only one layout".into()));
        }
    };
    Ok(Rule { sizes: sizes.into_iter().collect(), layout })
}

fn group_size(size: &Spanned<u32>) -> Result<u32, Error> {
    match size.value as usize {
        1..=MAX_CARDS => Ok(size.value),
        _ => Err(Error::at(size, format!("a group has 1 to {MAX_CARDS} cards"))),
    }
}
