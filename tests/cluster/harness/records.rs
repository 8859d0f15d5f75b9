//! For the checker: what nodes have and what pods' records say, under each contract.

use serde_json::Value;

use super::checker::{Amounts, add, card_key};
use super::fleet::{CHIP_CORES, CORE_QUOTA, MEMORY_QUOTA};
use super::plugins::{Plugin, cambricon, lists, mig, vgpu};
use super::{annotation, name};

/// The record of the pod's `nth` container with cards: as its plugin would put it, and as amounts.
pub fn recorded(
    pod: &Value,
    node: &Value,
    nth: usize,
    resource: &str,
    count: usize,
) -> Option<(String, Amounts)> {
    let number = |text: &str| text.parse::<u64>().ok();
    let plugin = Plugin::of(node, resource);
    let (text, cards): (String, Vec<(String, [u64; 3])>) = match plugin {
        Plugin::HamiNvidia
        | Plugin::HamiAscend
        | Plugin::HamiFamily(..)
        | Plugin::VolcanoVgpu
        | Plugin::Cambricon => {
            let [_, key] = match plugin {
                Plugin::HamiFamily(stem, _) => lists(stem),
                Plugin::Cambricon => lists("cambricon-mlu"),
                Plugin::VolcanoVgpu => ["", "volcano.sh/vgpu-ids-new"].map(Into::into),
                _ => lists(resource.strip_prefix("huawei.com/").unwrap_or("vgpu")),
            };
            let entry =
                annotation(pod, &key)?.split(';').filter(|entry| !entry.is_empty()).nth(nth)?;
            let entry = if plugin == Plugin::VolcanoVgpu {
                vgpu::in_mebibytes(entry)
            } else {
                entry.into()
            };
            let card = |card: &str| match card.split(',').collect::<Vec<_>>()[..] {
                // Zero would lift the container's limit.
                [id, _, memory, cores] if memory != "0" => {
                    Some((id.into(), [number(memory)?, number(cores)?, 1]))
                }
                _ => None,
            };
            let cards = entry.split_terminator(':').map(card).collect::<Option<_>>()?;
            let profile = annotation(pod, cambricon::PROFILE).map(Into::into);
            (mig::devices(pod, nth).or(profile).unwrap_or(entry), cards)
        }
        Plugin::MetaxSlices => {
            let lists: Vec<Vec<Value>> =
                serde_json::from_str(annotation(pod, "metax-tech.com/gpu-devices-allocated")?)
                    .ok()?;
            let list = lists.into_iter().filter(|list| !list.is_empty()).nth(nth)?;
            let card = |card: &Value| {
                Some((
                    card["uuid"].as_str()?.into(),
                    [card["vRam"].as_u64()?, card["compute"].as_u64()?, 1],
                ))
            };
            (Value::from(list.clone()).to_string(), list.iter().map(card).collect::<Option<_>>()?)
        }
        Plugin::Chips | Plugin::SoftShare => {
            let told = annotation(pod, resource)?;
            let quota = |key| annotation(pod, key).and_then(number).unwrap_or(0);
            let real = annotation(pod, "huawei.com/AscendReal").unwrap_or(told);
            (
                told.into(),
                real.split(',')
                    .map(|chip| (chip.into(), [quota(MEMORY_QUOTA), quota(CORE_QUOTA), 1]))
                    .collect(),
            )
        }
        Plugin::Templates => {
            let told = annotation(pod, resource)?;
            let cards = match told.split_once("-vir") {
                Some((chip, template)) => {
                    let cores = number(&template[..2])?;
                    vec![(chip.into(), [0, cores, template.get(3..4).map_or(Some(cores), number)?])]
                }
                None => {
                    told.split(',').map(|chip| (chip.into(), [0, CHIP_CORES as u64, 1])).collect()
                }
            };
            (told.into(), cards)
        }
        Plugin::Counted => (count.to_string(), vec![(resource.into(), [0, 0, count as u64])]),
    };
    let mut amounts = Amounts::new();
    for (id, own) in cards.iter().cloned() {
        add(&mut amounts, &[(card_key(name(node), &id), own)].into());
    }
    // Only instances may be several to a card.
    let distinct = if mig::devices(pod, nth).is_some() { cards.len() } else { amounts.len() };
    let counts_cards = !matches!(plugin, Plugin::SoftShare | Plugin::Templates | Plugin::Counted);
    (!counts_cards || distinct == count).then_some((text, amounts))
}

pub fn capacities(node: &Value) -> Amounts {
    let mut cards = Vec::<(String, [u64; 3])>::new();
    for (resource, offered) in node["status"]["allocatable"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| name.contains('/'))
    {
        let json = |key: &str| {
            serde_json::from_str::<Value>(annotation(node, key).unwrap_or_default())
                .unwrap_or_default()
        };
        let listed = |key: &str, id: &str, fields: [&str; 3]| -> Vec<_> {
            let card = |card: &Value| {
                (
                    card[id].as_str().unwrap().into(),
                    fields.map(|field| card[field].as_u64().unwrap()),
                )
            };
            json(key).as_array().into_iter().flatten().map(card).collect()
        };
        let registered = |key: &str| listed(key, "id", ["devmem", "devcore", "count"]);
        let chips = |capacity| {
            (0..16)
                .map(move |chip| (format!("{}-{chip}", &resource["huawei.com/".len()..]), capacity))
        };
        match Plugin::of(node, resource) {
            Plugin::HamiNvidia => {
                let mut all = registered(super::REGISTER);
                // The cores of instances are rounded up.
                all.iter_mut()
                    .filter(|_| json(super::REGISTER)[0]["mode"] == "mig")
                    .for_each(|(_, it)| it[1] += it[2]);
                cards.extend(all.into_iter().chain(old_registration(node)))
            }
            Plugin::HamiFamily(_, register) => cards.extend(registered(register)),
            Plugin::VolcanoVgpu => {
                let register =
                    annotation(node, "volcano.sh/node-vgpu-register").unwrap_or_default();
                cards.extend(register.split_terminator(':').map(|card| {
                    let fields: Vec<&str> = card.split(',').collect();
                    let [slots, memory] = [1, 2].map(|at| fields[at].parse::<u64>().unwrap());
                    (fields[0].into(), [memory * vgpu::UNIT_MIB, 100, slots])
                }))
            }
            Plugin::Cambricon => {
                cards.extend((0..2).map(|card| {
                    (format!("{}-cambricon-mlu-{card}", name(node)), [24_576, 100, 100])
                }))
            }
            Plugin::HamiAscend => {
                cards.extend(registered(&resource.replace("huawei.com/", "hami.io/node-register-")))
            }
            Plugin::MetaxSlices => cards.extend(listed(
                "metax-tech.com/node-gpu-devices",
                "uuid",
                ["totalVRam", "totalCompute", "totalDevCount"],
            )),
            Plugin::Chips => cards.extend(chips([0, 0, 1])),
            Plugin::SoftShare => cards.extend(chips([65_536, 100, 100])),
            Plugin::Templates => {
                cards.extend((0..16).map(|chip| (chip.to_string(), [0, CHIP_CORES as u64, 7])))
            }
            Plugin::Counted => cards
                .push((resource.clone(), [0, 0, offered.as_str().unwrap().parse().unwrap_or(0)])),
        }
    }
    cards.into_iter().map(|(id, capacity)| (card_key(name(node), &id), capacity)).collect()
}

fn old_registration(node: &Value) -> impl Iterator<Item = (String, [u64; 3])> {
    annotation(node, super::REGISTER).unwrap_or_default().split(':').filter_map(|card| {
        match card.split(',').collect::<Vec<_>>()[..] {
            [id, slots, memory, cores, ..] => {
                Some((id.into(), [memory.parse().ok()?, cores.parse().ok()?, slots.parse().ok()?]))
            }
            _ => None,
        }
    })
}
