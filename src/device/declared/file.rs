//! The format of `policies/device-plugins.yaml`, and of the ConfigMap that adds to it.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::k8s::objects::{annotations, is_key};
use crate::text::quoted;
use crate::yaml::{self, AnyCase, Error};

pub const KEY: &str = "device-plugins.yaml";
/// Each is tried on every pod and node.
const MAX_DECLARATIONS: usize = 256;
const MODEL: &str = "{}";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declarations(Vec<Declaration>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Declaration {
    pub name: String,
    vendor: Option<String>,
    /// Each stands for `{}` in one copy of the declaration.
    pub models: Vec<String>,
    pub count: String,
    /// Without it, the kubelet picks the cards.
    pub register: Option<String>,
    pub word: String,
    pub allocated: String,
    pub to_allocate: String,
    pub memory: Option<AnyCase<Memory>>,
    pub cores: Option<AnyCase<Cores>>,
    pub slices_several_cards: bool,
    pub group_by: Option<String>,
    /// Each is the annotation that lists what is wanted, and the one that lists what is not.
    pub id_selectors: Option<[String; 2]>,
    pub model_selectors: Option<[String; 2]>,
    pub container_name_variable: Option<String>,
    /// Its block in HAMi's configuration.
    pub hami_config: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    pub resource: String,
    #[serde(rename = "unitMiB", default = "one")]
    pub unit_mib: u32,
    /// In MiB, rising. The last is a whole card.
    #[serde(default)]
    pub sizes: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cores {
    pub resource: String,
    #[serde(default)]
    pub default: u8,
    /// The plugin is told a number of the card's compute units, and not a percentage.
    #[serde(default)]
    pub in_units: bool,
    /// A container of several cards requests 100 for each.
    #[serde(default)]
    pub summed: bool,
}

fn one() -> u32 {
    1
}

impl Declarations {
    /// The resource by which a pod asks each plugin for cards.
    pub fn counts(&self) -> Vec<String> {
        self.0.iter().map(|it| it.count.clone()).collect()
    }

    #[expect(clippy::expect_used, reason = "no input reaches it, and every test reads the file")]
    pub fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Declarations> = LazyLock::new(|| {
            let text = include_str!("../../../policies/device-plugins.yaml");
            Declarations::parse(text).expect("the built-in declarations are valid")
        });
        &BUILT_IN
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Document {
            version: Option<Spanned<String>>,
            plugins: Option<Vec<Spanned<AnyCase<Declaration>>>>,
        }
        let AnyCase(Document { version, plugins }) = yaml::parse(text)?;
        yaml::check_version(version)?;
        let (mut all, mut total) = (Vec::<Declaration>::new(), 0);
        for written in plugins.unwrap_or_default() {
            let mut own = written.value.0.clone();
            if own.name.is_empty() {
                own.name.clone_from(&own.count);
            }
            total += own.models.len().max(1);
            let checked = match own.models.as_slice() {
                _ if total > MAX_DECLARATIONS => {
                    Err(format!("there are more than {MAX_DECLARATIONS} plugins and models"))
                }
                _ if all.iter().any(|other| other.name == own.name) => {
                    Err(format!("{} is declared twice", quoted(&own.name)))
                }
                [] => own.check(),
                _ if !own.count.contains(MODEL) => {
                    Err(format!("with models, count needs {MODEL} in it"))
                }
                models => models.iter().try_for_each(|model| own.for_model(model).check()),
            };
            checked.map_err(|why| Error::at(&written, why))?;
            all.push(own);
        }
        Ok(Self(all))
    }

    /// One of the `others` replaces a declaration of the same name.
    pub(super) fn overlaid_with(&self, others: &Self) -> Vec<Declaration> {
        let kept = self.0.iter().filter(|own| others.0.iter().all(|it| it.name != own.name));
        kept.chain(&others.0).cloned().collect()
    }
}

impl Declaration {
    pub fn vendor(&self) -> &str {
        self.vendor.as_deref().unwrap_or_else(|| self.count.split('/').next().unwrap_or_default())
    }

    /// The resources that ask for a part of a card, each with the amount that means all of it.
    pub fn slicing(&self) -> impl Iterator<Item = (String, u64)> {
        let memory = self.memory.iter().map(|it| (it.0.resource.clone(), 0));
        memory.chain(self.cores.iter().map(|it| (it.0.resource.clone(), 100)))
    }

    pub fn for_model(&self, model: &str) -> Self {
        let mut own = Self {
            name: format!("{}/{model}", self.name),
            models: vec![model.into()],
            ..self.clone()
        };
        own.word = own.word.replace(MODEL, model);
        own.keys_mut().for_each(|(_, key)| *key = key.replace(MODEL, model));
        own
    }

    /// The names of resources and annotations, each with its field.
    fn keys_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut String)> {
        let lists = [("allocated", &mut self.allocated), ("toAllocate", &mut self.to_allocate)];
        let has_lists = self.register.is_some();
        [("count", &mut self.count)]
            .into_iter()
            .chain(self.register.iter_mut().map(|it| ("register", it)))
            .chain(lists.into_iter().filter(move |_| has_lists))
            .chain(self.memory.iter_mut().map(|it| ("memory.resource", &mut it.0.resource)))
            .chain(self.cores.iter_mut().map(|it| ("cores.resource", &mut it.0.resource)))
            .chain(self.id_selectors.iter_mut().flatten().map(|it| ("idSelectors", it)))
            .chain(self.model_selectors.iter_mut().flatten().map(|it| ("modelSelectors", it)))
    }

    fn check(&self) -> Result<(), String> {
        // The API server does not check the keys of a Binding's annotations.
        if let Some((field, key)) = self.clone().keys_mut().find(|(_, key)| !is_key(key)) {
            return Err(format!(
                "{field} is {}, and must be a name such as example.com/npu",
                quoted(key)
            ));
        }
        let is_dropped = |(field, key): &(&str, &mut String)| {
            !field.ends_with("resource") && *field != "count" && !annotations::is_read(key)
        };
        if let Some((field, key)) = self.clone().keys_mut().find(is_dropped) {
            return Err(format!(
                "{field} is {}, which a snapshot would not keep; an annotation must be under hami.io/, or be named use-… or nouse-…",
                quoted(key)
            ));
        }
        let is_word = |text: &str| {
            (1..=63).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._ ".contains(c))
        };
        let (name, vendor, count) = (self.name.clone(), self.vendor.clone(), self.count.clone());
        let counted = Self { name, vendor, count, models: self.models.clone(), ..Self::default() };
        let sizes = self.memory.as_ref().map_or(&[][..], |it| &it.0.sizes);
        let flaws = [
            (self.vendor.as_deref().is_some_and(|it| !is_word(it)), "vendor must be a short name"),
            (
                self.register.is_none() && *self != counted,
                "a plugin with no register only counts, and has just a name, a vendor, models and a count",
            ),
            (
                self.register.is_some() && !is_word(&self.word),
                "word must be the vendor's name in the lists of cards, such as DCU",
            ),
            (
                self.register.is_some() && self.allocated == self.to_allocate,
                "allocated and toAllocate must differ",
            ),
            (
                self.memory.as_ref().is_some_and(|it| it.0.unit_mib == 0),
                "memory.unitMiB must be at least 1",
            ),
            (
                sizes.len() > 16 || sizes.first() == Some(&0) || !sizes.is_sorted_by(|a, b| a < b),
                "memory.sizes must be up to 16 rising amounts",
            ),
            (
                !sizes.is_empty() && self.cores.is_some(),
                "with memory.sizes the cores follow the memory, so leave out cores",
            ),
            (
                self.cores.as_ref().is_some_and(|it| it.0.default > 100),
                "cores.default must be from 0 to 100",
            ),
        ];
        flaws
            .into_iter()
            .find(|(is_flawed, _)| *is_flawed)
            .map_or(Ok(()), |(_, why)| Err(why.into()))
    }
}
