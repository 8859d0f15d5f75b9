//! Dynamic vNPU: a pod requests AI cores, and the plugin cuts the template that we name.
//! A chip's AI CPUs are its slots, since every template takes at least one.

use std::sync::{Arc, LazyLock};

use super::handshake::{self, REAL, TIME};
use super::node::{self, CORES, Mode};
use super::template_tables::{Dvpp, INFERENCE, TABLES, Table, Template, table_of};
use crate::device::amounts::{self, pod_asks};
use crate::device::codec::{
    Allocation, Answer, Codec, NodeData, ParsedRequest, Recorded, Registration, nanosecond_stamp,
};
use crate::device::hardware;
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, CardType, ContainerRequest, DevicePlugin, Grant, Inventory, MAX_CARDS,
    Share, Sharing,
};
use crate::text::{comma_list, quoted, unknown};
use crate::workload::containers;

static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    DevicePlugin::plain("mindcluster-vnpu", hardware::ASCEND, "Ascend chips for dynamic vNPU")
});

const FAMILY: &str = "ring-controller.atlas";

pub struct Templates;

fn kind(table: &Table, cores: u32) -> CardType {
    PLUGIN.kind(&format!("{}/{cores}", table.name))
}

/// A template that has all of the DVPP excludes those that would share it.
fn class(template: &Template) -> u8 {
    match template.dvpp {
        Dvpp::None => 0,
        Dvpp::Share => 1,
        Dvpp::All => 2,
    }
}

fn registration(data: NodeData) -> Result<Registration, String> {
    let node = data.node;
    let server =
        node.label("huawei.com/npu.server.type").or(node.label("servertype")).unwrap_or_default();
    let mut parts = server.split('-');
    let (family, cores) = (
        parts.next().unwrap_or_default(),
        parts.next().and_then(|cores| cores.parse().ok()).unwrap_or(0),
    );
    let table = table_of(node::chip_name(node).unwrap_or_default(), family, cores);
    let table = table.ok_or_else(|| {
        format!("no vNPU templates are known for the servertype {}", quoted(server))
    })?;
    let capacity = Share { memory: 0, cores, slots: table.cpus };
    let card =
        |chip: Card| Card { id: chip.index.to_string().into(), alias: None, capacity, ..chip };
    let cards = node::chips(data)?.1.into_iter().map(card).collect();
    let mut found = Registration::new(Inventory::new(kind(table, cores), cards)?);
    found.inventory.is_partial = node::is_partial(data.node);
    found.require_offer_of_cores(node, CORES);
    Ok(found)
}

/// The tables that the pod's family label allows.
fn tables(pod: &Pod) -> impl Iterator<Item = &'static Table> {
    TABLES.iter().filter(|table| {
        pod.label(FAMILY).is_none_or(|family| table.family.eq_ignore_ascii_case(family))
    })
}

fn cores_wanted(pod: &Pod) -> u32 {
    let amounts = containers(pod).filter_map(|(_, container)| container.amount(CORES));
    amounts.map(|cores| cores.lenient(0)).max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
}

/// The table's templates of this size that suit the pod, best first.
fn suitable(
    pod: &Pod,
    table: &'static Table,
    cores: u32,
) -> Result<Vec<&'static Template>, String> {
    let dvpp = match pod.label("vnpu-dvpp").unwrap_or("null") {
        "null" => Dvpp::Share,
        "yes" => Dvpp::All,
        "no" => Dvpp::None,
        other => return Err(unknown("vnpu-dvpp value", other, ["yes", "no", "null"])),
    };
    let sized = || table.templates.iter().filter(|template| template.cores == cores);
    let dvpp = if sized().any(|template| template.dvpp == dvpp) { dvpp } else { Dvpp::Share };
    let found = sized().filter(|template| template.dvpp == dvpp);
    Ok(if pod.label("vnpu-level") == Some("high") {
        found.rev().collect()
    } else {
        found.take(1).collect()
    })
}

fn alternatives(pod: &Pod) -> Result<Vec<CardRequest>, String> {
    handshake::refuse_copied_report(pod)?;
    let cores = cores_wanted(pod);
    let mut alternatives = Vec::new();
    for (table, &per_chip) in
        tables(pod).flat_map(|table| table.cores.iter().map(move |cores| (table, cores)))
    {
        let alternative = |count: u32, cores, slots| {
            let refine = |_: &_, whole| {
                Ok(ContainerRequest { count: count as usize, cores, slots, ..whole })
            };
            handshake::complete(
                pod,
                amounts::card_request(pod, kind(table, per_chip), CORES, refine)?,
            )
        };
        if cores.is_multiple_of(per_chip) && (1..=MAX_CARDS as u32).contains(&(cores / per_chip)) {
            alternatives.push(alternative(cores / per_chip, per_chip, 1)?);
        }
        for template in suitable(pod, table, cores)? {
            let mut alternative =
                CardRequest { class: class(template), ..alternative(1, cores, template.cpus)? };
            alternative.details.insert(CORES.into(), template.name.into());
            // A 310P has four groups of two cores, and a slice of several cores needs whole ones.
            if table.name == INFERENCE {
                alternative.max_partitions = 4 - cores / 2;
            }
            alternatives.push(alternative);
        }
    }
    match alternatives.is_empty() {
        true => Err(format!(
            "{CORES} is {cores}, which is neither a template's size nor whole chips of the pod's {FAMILY}"
        )),
        false => Ok(alternatives),
    }
}

/// From `3-vir04_3c` or `0,1`.
fn recorded(pod: &Pod) -> Option<Recorded> {
    let text = pod.annotation(CORES)?;
    let real = pod.annotation(REAL).filter(|real| !real.is_empty());
    let id = |chip: &str| chip.parse::<u32>().ok().map(|chip| chip.to_string());
    let mut grants: Vec<Grant> = match text.split_once('-') {
        Some((chip, name)) => {
            let template = tables(pod)
                .flat_map(|table| table.templates)
                .find(|template| template.name == name)?;
            let group = real.and_then(|real| real.rsplit_once('_')?.1.parse::<u32>().ok());
            let sharing = Sharing {
                class: class(template),
                partitions: group.and_then(|group| 1u8.checked_shl(group)).unwrap_or(0),
            };
            vec![Grant {
                sharing,
                ..Grant::new(
                    id(chip)?,
                    Share { memory: 0, cores: template.cores, slots: template.cpus },
                )
            }]
        }
        None => {
            let chips: Vec<&str> = comma_list(text).take(MAX_CARDS).collect();
            let share = Share {
                memory: 0,
                cores: cores_wanted(pod).checked_div(chips.len() as u32)?,
                slots: 1,
            };
            chips
                .into_iter()
                .map(|chip| Some(Grant::new(id(chip)?, share)))
                .collect::<Option<_>>()?
        }
    };
    let real_chips: Vec<u32> =
        real.into_iter().flat_map(comma_list).filter_map(super::chip_of_slice).collect();
    let reported = real_chips.len() == grants.len();
    for (grant, chip) in grants.iter_mut().zip(real_chips).filter(|_| reported) {
        grant.card = chip.to_string().into();
    }
    // The plugin stamps the pod before it cuts the slice, so only its report says that it is done.
    let answer = Answer::unless(real.is_some(), nanosecond_stamp(pod.annotation(TIME)));
    Some(Recorded { grants, reported, answer, ..Recorded::default() })
}

impl Codec for Templates {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, data: NodeData) -> Option<Result<Registration, String>> {
        (node::mode(data)? == Mode::Templates).then(|| registration(data))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        pod_asks(pod, CORES)
            .then(|| ParsedRequest { resource: CORES.into(), alternatives: alternatives(pod) })
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        pod_asks(pod, CORES).then(|| {
            recorded(pod)
                .ok_or_else(|| format!("{CORES} names neither chips nor a chip and a template"))
        })
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let chips = order.cards().map(|(_, card)| &*card.id).collect::<Vec<_>>().join(",");
        let template = order.decision.request.details.get(CORES);
        handshake::write(
            order,
            CORES,
            template.map_or(chips.clone(), |name| format!("{chips}-{name}")),
        )
    }
}
