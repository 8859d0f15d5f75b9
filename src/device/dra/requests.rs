//! What a pod's claims ask for. This is advice for filter and for plans: a request that we cannot
//! read is left out, and the review of the claim's allocation has the last word.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::driver::{self, CORES, Driver, MEMORY};
use super::expression::Expression;
use super::objects::{ClaimSpec, ClassSpec, ExactRequest, expressions};
use super::{Claim, Dra};
use crate::device::VOLCANO_SCHEDULER;
use crate::k8s::objects::{Object, Pod};
use crate::model::{
    CardRequest, ContainerRequest, Device, Lifetime, MAX_CARDS, Memory, Selector, Tolerations,
};
use crate::text::quoted;
use crate::workload::{self, containers, kinds};

/// Schedulers call an extender only for a pod that names one of its resources. A limit of 0 on this
/// one does that, and takes nothing of a node.
pub const MARKER: &str = "toposched.io/claims";
/// Of the combinations of a pod's `firstAvailable` subrequests, the first so many are tried.
const MAX_ALTERNATIVES: usize = 16;

/// So many cards of one driver, for one request.
#[derive(Clone)]
struct Demand<'a> {
    driver: &'a Driver,
    container: ContainerRequest,
    selectors: Vec<Selector>,
    request: &'a ExactRequest,
    /// The attributes in which its cards must match, each with the claim and the constraint that say so.
    matches: Vec<(SmolStr, usize, usize)>,
    is_whole: bool,
}

/// What a pod asks of DRA drivers.
#[derive(Default)]
pub struct Claimed {
    pub alternatives: Vec<CardRequest>,
    /// No claim limits the pod to nodes in a way that the alternatives do not show.
    pub is_complete: bool,
}

impl Dra {
    /// `of_plugins` are the ways in which device plugins could serve the pod.
    pub fn claimed(&self, pod: &Pod, of_plugins: &[CardRequest]) -> Claimed {
        if self.followed.is_empty() {
            return Claimed::default();
        }
        let extended = self.extended_requests(pod, of_plugins);
        if extended.is_empty() && !of_plugins.is_empty() {
            return Claimed::default();
        }
        let mut is_complete = true;
        let mut choices: Vec<Vec<Demand>> = extended.iter().map(|it| self.demands(it)).collect();
        for (number, found) in self.claims_of(pod).enumerate() {
            let Some((spec, _)) = found.ok().filter(|(_, claim)| self.is_to_allocate(pod, *claim))
            else {
                is_complete = false;
                continue;
            };
            is_complete &= spec.devices.constraints.iter().all(|it| it.match_attribute.is_some());
            for request in &spec.devices.requests {
                let options = request.options().map(|(name, option)| {
                    let constraints = spec.devices.constraints.iter().enumerate();
                    let matches = constraints
                        .filter(|(_, it)| it.covers(&name))
                        .filter_map(|(at, it)| Some((it.match_attribute.clone()?, number, at)));
                    let mut demands = self.demands(option);
                    demands.retain(|it| self.named.contains(&it.driver.name));
                    demands.iter_mut().for_each(|it| it.matches = matches.clone().collect());
                    is_complete &= match demands.is_empty() {
                        true => self.is_companion(option),
                        false => self.is_exact(option),
                    };
                    (!demands.is_empty()).then_some(demands)
                });
                // If one subrequest wants other devices, the pod may need no card at all.
                let options: Option<Vec<_>> = Vec::from_iter(options).into_iter().collect();
                choices.extend(options.map(|options| options.concat()));
            }
        }
        choices.retain(|demands| !demands.is_empty());
        // Beside a vendor's cards, the devices of any other driver are no node's inventory.
        let is_of_vendor =
            |demands: &Vec<Demand>| demands.iter().any(|it| it.driver.vendor.is_some());
        if choices.iter().any(is_of_vendor) {
            is_complete &= choices.iter().all(is_of_vendor);
            choices.retain(is_of_vendor);
        }
        // An alternative keeps only the constraints that cover all of its cards.
        let mut matches = choices.iter().flatten().map(|it| &it.matches);
        is_complete &= matches.next().is_none_or(|first| matches.all(|it| it == first));
        let mut alternatives =
            Vec::from_iter(combinations(&choices).iter().filter_map(|it| merge(it)));
        let models = of_plugins.iter().take(1).flat_map(|it| &it.selectors);
        alternatives.iter_mut().for_each(|it| it.selectors.extend(models.clone().cloned()));
        Claimed { alternatives, is_complete }
    }

    /// Each claim of the pod: its spec, and the claim itself once it exists. Or what is missing.
    pub(super) fn claims_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = Result<(&'a ClaimSpec, Option<&'a Claim>), String>> {
        let key = |name| kinds::key(pod.namespace_name(), name);
        pod.claims().map(move |(name, template)| {
            let claim = name.and_then(|name| self.claims.get(&key(name)));
            let of_template = || self.templates.get(&key(template?));
            let missing = || match template {
                Some(name) => format!("ResourceClaimTemplate {}", quoted(name)),
                None => format!("ResourceClaim {}", quoted(name.unwrap_or_default())),
            };
            Ok((claim.map(|it| &it.spec).or_else(of_template).ok_or_else(missing)?, claim))
        })
    }

    /// The claims, templates and classes that the pod needs and we have not seen.
    pub fn missing_objects(&self, pod: &Pod) -> Vec<String> {
        let of_claim = |found: Result<(&ClaimSpec, _), String>| match found {
            Ok((spec, _)) => (spec.options().map(|it| &it.device_class_name))
                .filter(|class| !self.classes.contains_key(*class))
                .map(|class| format!("DeviceClass {}", quoted(class)))
                .collect(),
            Err(missing) => vec![missing],
        };
        self.claims_of(pod).flat_map(of_claim).collect()
    }

    /// Whether the pod's claims may come to want cards of a named driver, if not now then once
    /// their objects and nodes exist.
    pub fn may_want_cards(&self, pod: &Pod) -> bool {
        let may = |request: &ExactRequest| {
            self.classes.get(&request.device_class_name).is_none_or(|class| {
                let names = |it: &Expression| self.named.iter().any(|driver| it.names(driver));
                expressions(&class.selectors).any(names)
                    || self.demands(request).iter().any(|it| self.named.contains(&it.driver.name))
            })
        };
        let mut claims = self.claims_of(pod);
        !self.named.is_empty()
            && claims.any(|it| it.ok().is_none_or(|(spec, _)| spec.options().any(may)))
    }

    /// A claim that other pods have, or that outlasts its pods, takes no new cards. Of a job's pods
    /// that will share a claim, only one counts it, or a plan would hold its cards for each.
    fn is_to_allocate(&self, pod: &Pod, claim: Option<&Claim>) -> bool {
        let (Some(claim), uid) = (claim, pod.reference().uid) else { return true };
        if claim.is_allocated() {
            return claim.ends_with_pods() && claim.users() == [uid];
        }
        let key = kinds::key(&claim.reference.namespace, &claim.reference.name);
        let first = self.named_by.get(&key).and_then(BTreeSet::first);
        first.is_none_or(|first| *first >= uid)
            || workload::membership(pod).is_ok_and(|it| it.job.is_none())
    }

    /// Whether the cards that we would give the request are just those that the scheduler would.
    fn is_exact(&self, request: &ExactRequest) -> bool {
        let own = expressions(&request.selectors);
        let is_sure = |card: &Arc<Device>| Expression::all(own.clone(), card).is_some();
        request.is_exact_count()
            && request.capacity.requests.keys().all(|name| [MEMORY, CORES].contains(&name.as_str()))
            && self.selection(&request.device_class_name).is_some_and(|it| {
                !it.is_unsure && (request.selectors.is_empty() || it.cards.iter().all(is_sure))
            })
    }

    fn is_companion(&self, request: &ExactRequest) -> bool {
        let class = self.classes.get(&request.device_class_name);
        let companions = self.followed.values().flat_map(|driver| &driver.companions);
        let mut selectors = class.into_iter().flat_map(|it| expressions(&it.selectors));
        selectors.any(|it| companions.clone().any(|driver| it.names(driver)))
    }

    /// The requests that the scheduler would make of the pod's extended resources on a node with
    /// no device plugin: one for each container. A driver gives only whole cards that way.
    fn extended_requests(&self, pod: &Pod, of_plugins: &[CardRequest]) -> Vec<ExactRequest> {
        let mut selectors = of_plugins.iter().flat_map(|it| &it.selectors);
        // Volcano makes no such claims.
        if pod.spec.scheduler_name == VOLCANO_SCHEDULER
            || !selectors.all(|it| matches!(it, Selector::Model { .. }))
        {
            return Vec::new();
        }
        let amounts = containers(pod).flat_map(|(_, container)| container.extended_resources());
        let (mut requests, mut vendors) = (Vec::new(), [BTreeSet::new(), BTreeSet::new()]);
        for (resource, amount) in amounts.filter(|(_, amount)| amount.lenient(0) > 0) {
            let backs = |(name, class): &(&String, &ClassSpec)| {
                class.extended_resource_name.as_ref() == Some(resource)
                    && self.selection(name).is_some_and(|it| !it.samples.is_empty())
            };
            let class = self.classes.iter().find(backs);
            vendors[usize::from(class.is_some())].insert(resource.split('/').next());
            requests.extend(class.map(|(name, _)| ExactRequest {
                device_class_name: name.clone(),
                count: amount.lenient(0).try_into().ok(),
                ..ExactRequest::default()
            }));
        }
        // The scheduler would refuse the node for a resource such as the card's memory.
        requests.retain(|_| vendors[0].is_disjoint(&vendors[1]));
        requests
    }

    /// The ways to serve a request with cards. None if it might be served with other devices.
    fn demands<'a>(&'a self, request: &'a ExactRequest) -> Vec<Demand<'a>> {
        let (class, own) = (&request.device_class_name, expressions(&request.selectors));
        let Some((spec, selection)) = self.classes.get(class).zip(self.selection(class)) else {
            return Vec::new();
        };
        let may_take = |device: &Arc<Device>| Expression::all(own.clone(), device) != Some(false);
        if request.admin_access || selection.others.iter().any(may_take) {
            return Vec::new();
        }
        let all = expressions(&spec.selectors).chain(own.clone());
        let of_driver = |sample: &Arc<Device>| {
            let driver = self.followed.get(&sample.driver)?;
            let counts = match request.allocation_mode.as_str() {
                "" | "ExactCount" => BTreeSet::from([request.count.unwrap_or(1)]),
                "All" => (self.slices.keys().map(|node| self.cards(node, &driver.name)))
                    .map(|cards| {
                        cards
                            .iter()
                            .filter(|it| Expression::all(all.clone(), it) != Some(false))
                            .count()
                    })
                    .collect(),
                _ => return None,
            };
            let selectors: Vec<Selector> = all.clone().map(Expression::selector).collect();
            let demand = |count: usize| Demand {
                driver,
                container: container(request, sample, count.min(MAX_CARDS + 1)),
                selectors: selectors.clone(),
                request,
                matches: Vec::new(),
                is_whole: !sample.is_shareable,
            };
            Some(Vec::from_iter(counts.into_iter().rev().filter(|&count| count > 0).map(demand)))
        };
        selection.samples.iter().filter_map(of_driver).flatten().collect()
    }
}

/// What the request takes of each of `count` cards like this one.
fn container(request: &ExactRequest, card: &Device, count: usize) -> ContainerRequest {
    let named = |name| request.capacity.requests.get(name).map(|amount| amount.lenient(0));
    let consumed = |name| match (card.capacity(name).filter(|_| card.is_shareable), named(name)) {
        (Some(capacity), Some(amount)) => capacity.consumed_by(amount),
        (Some(capacity), None) => capacity.default,
        (None, amount) => amount.unwrap_or(0),
    };
    let (share, all) = (driver::share([MEMORY, CORES].map(consumed)), driver::capacity(card));
    let takes_all = named(MEMORY).is_none() && (!card.is_shareable || share.memory >= all.memory);
    ContainerRequest {
        memory: if takes_all && all.memory > 0 {
            Memory::Percent(100)
        } else {
            Memory::MiB(share.memory)
        },
        cores: share.cores,
        ..ContainerRequest::whole(0, Lifetime::Lasting, count)
    }
}

/// One demand of each list, in the order in which the scheduler tries them.
fn combinations<'a, 'd>(choices: &'a [Vec<Demand<'d>>]) -> Vec<Vec<&'a Demand<'d>>> {
    choices.iter().fold(vec![Vec::new()], |earlier, options| {
        let longer = earlier.iter().flat_map(|start: &Vec<&Demand>| {
            let is_alike = |it: &&Demand| {
                start.first().is_none_or(|first| first.driver.name == it.driver.name)
            };
            options.iter().filter(is_alike).map(|next| [&start[..], &[next]].concat())
        });
        longer.take(MAX_ALTERNATIVES).collect()
    })
}

/// Requests for the same whole cards become one container, so that all their cards form one ring.
fn merge(demands: &[&Demand]) -> Option<CardRequest> {
    let (first, mut groups) = (demands.first()?, Vec::<Demand>::new());
    for &demand in demands {
        let is_alike = |it: &&mut Demand| {
            let count = it.container.count;
            it.is_whole
                && it.selectors == demand.selectors
                && it.container == ContainerRequest { count, ..demand.container }
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.container.count += demand.container.count,
            None => groups.push(demand.clone()),
        }
    }
    let (containers, selectors) = groups.into_iter().map(|it| (it.container, it.selectors)).unzip();
    let mut request = CardRequest::selecting(first.driver.kind(), containers, selectors);
    let shared =
        first.matches.iter().filter(|it| demands.iter().all(|other| other.matches.contains(it)));
    request.match_attributes = shared.map(|(attribute, ..)| attribute.clone()).collect();
    let tolerations = first.request.tolerations.iter();
    let shared =
        tolerations.filter(|it| demands.iter().all(|other| other.request.tolerations.contains(it)));
    request.tolerations = Tolerations(shared.cloned().collect());
    Some(request)
}

/// The pod without the extended resources that the scheduler has served with a claim.
pub fn without_claimed_resources(pod: &Pod) -> Cow<'_, Pod> {
    let mut plain = Cow::Borrowed(pod);
    for mapping in
        pod.status.extended_resource_claim_status.iter().flat_map(|it| &it.request_mappings)
    {
        for container in plain.to_mut().spec.containers_mut() {
            container.resources.limits.remove(&mapping.resource_name);
            container.resources.requests.remove(&mapping.resource_name);
        }
    }
    plain
}
