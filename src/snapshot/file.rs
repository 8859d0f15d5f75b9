//! The snapshot file, and the output of `kubectl get`, which can stand in for one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use anyhow::{bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::redact::RedactedPod;
use super::{Settings, Snapshot, other_kinds};
use crate::k8s::objects::{ConfigMap, Node, check_kind};
use crate::text::quoted;
use crate::{files, yaml};

const KIND: &str = "ToposchedSnapshot";
const VERSION: u32 = 1;
const NEITHER: &str =
    "this is neither a snapshot nor the whole output of kubectl get with -o json or -o yaml";
/// 5,000 nodes and 150,000 pods, as kubectl indents them, stay below this.
const MAX_BYTES: usize = 4 << 30;

/// A snapshot, a list, or one object. Items are slimmed as they are read, since a dump is large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    kind: String,
    version: Value,
    taken_at: Option<Timestamp>,
    settings: Settings,
    nodes: Vec<Node>,
    pods: Vec<RedactedPod>,
    config_maps: Vec<ConfigMap>,
    others: BTreeMap<String, Vec<DynamicObject>>,
    unread: BTreeSet<String>,
    failing: BTreeMap<String, String>,
    items: Option<Vec<Item>>,
    api_version: Value,
    metadata: Value,
    spec: Value,
    status: Value,
    data: Value,
    webhooks: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    kind: String,
    version: Value,
}

/// Under its own name, serde would borrow it from the input.
type Resource = &'static str;

#[derive(Deserialize)]
#[serde(try_from = "Value")]
enum Item {
    /// With the time of its last heartbeat.
    Node(Box<Node>, Option<Timestamp>),
    Pod(RedactedPod),
    ConfigMap(Box<ConfigMap>),
    Other(Resource, Box<DynamicObject>),
    Unwanted,
}

impl TryFrom<Value> for Item {
    type Error = String;

    fn try_from(mut object: Value) -> Result<Self, String> {
        yaml::drop_nulls(&mut object);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name, api) =
            (text(&object["kind"]), text(&object["metadata"]["name"]), text(&object["apiVersion"]));
        if kind.is_empty() || name.is_empty() {
            return Err("an object has no kind or no name".into());
        }
        check_kind(&kind)?;
        let group = api.rsplit_once('/').map_or("", |(group, _)| group);
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", &kind)).plural;
        let resource = format!("{plural}.{group}/");
        // If it were passed over, its cards would look free.
        let is_bound =
            object["spec"]["nodeName"].is_string() && object["spec"]["containers"].is_array();
        if is_bound && resource != "pods./" {
            return Err(format!(
                "{kind} {} is on a node, but is not a Pod of apiVersion v1",
                quoted(&name)
            ));
        }
        let read = || match &*resource {
            "nodes./" => {
                let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
                let beats = conditions
                    .filter_map(|condition| condition["lastHeartbeatTime"].as_str()?.parse().ok());
                Ok(Self::Node(Deserialize::deserialize(&object)?, beats.max()))
            }
            "pods./" => Deserialize::deserialize(&object).map(Self::Pod),
            "configmaps./" => Deserialize::deserialize(&object).map(Self::ConfigMap),
            _ => match other_kinds().find(|known| known.starts_with(&resource)) {
                Some(known) => Ok(Self::Other(known, Deserialize::deserialize(&object)?)),
                None => Ok(Self::Unwanted),
            },
        };
        read().map_err(|error: serde_json::Error| format!("{kind} {}: {error}", quoted(&name)))
    }
}

impl Snapshot {
    /// `given` wins over the settings in the file.
    pub fn read(path: &Path, given: Settings) -> anyhow::Result<Self> {
        let documents = match Document::stream(path) {
            Some(document) => vec![document],
            None => Document::parse(&files::read_up_to(path, MAX_BYTES)?)?,
        };
        let mut snapshot = Self::assemble(documents)?;
        snapshot.redact_objects();
        snapshot.settings = given.or(snapshot.settings.clone()).completed(&snapshot.installed());
        snapshot.redact_config_maps(&snapshot.options()?);
        Ok(snapshot)
    }

    fn assemble(documents: Vec<Document>) -> anyhow::Result<Self> {
        let (mut snapshot, mut last_beat) = (Self::default(), None);
        let is_alone = documents.len() == 1;
        for document in documents {
            check_version(&document.kind, &document.version)?;
            if document.kind == KIND {
                ensure!(is_alone, "a snapshot must be alone in its file");
                return document.into_snapshot();
            }
            for item in document.into_items()? {
                match item {
                    Item::Node(node, beat) => {
                        last_beat = last_beat.max(beat);
                        snapshot.nodes.push(*node);
                    }
                    Item::Pod(RedactedPod(pod)) => snapshot.pods.push(pod),
                    Item::ConfigMap(map) => snapshot.config_maps.push(*map),
                    Item::Other(kind, object) => {
                        snapshot.others.entry(kind).or_default().push(*object)
                    }
                    Item::Unwanted => {}
                }
            }
        }
        ensure!(
            !snapshot.nodes.is_empty(),
            "the file has no nodes; save the output of: kubectl get nodes,pods,configmaps -A -o json"
        );
        snapshot.unread =
            other_kinds().filter(|kind| !snapshot.others.contains_key(kind)).collect();
        // A dump does not say when it was made, and by today's date all of it would seem stale.
        let births = snapshot.pods.iter().filter_map(|pod| pod.created());
        snapshot.taken_at =
            last_beat.map_or_else(Timestamp::now, |beat| births.fold(beat, Ord::max));
        Ok(snapshot)
    }

    /// JSON, with an object on each line.
    pub fn write(&self, out: &mut dyn Write) -> std::io::Result<()> {
        let head = [
            ("kind", json!(KIND)),
            ("version", json!(VERSION)),
            ("takenAt", json!(self.taken_at)),
            ("settings", compact(&self.settings)),
            ("unread", json!(self.unread)),
        ];
        writeln!(out, "{{")?;
        let failing = (!self.failing.is_empty()).then(|| ("failing", json!(self.failing)));
        head.iter()
            .chain(&failing)
            .try_for_each(|(key, value)| writeln!(out, "\"{key}\": {value},"))?;
        write_list(out, "nodes", &self.nodes, ",")?;
        write_list(out, "pods", &self.pods, ",")?;
        write_list(out, "configMaps", &self.config_maps, ",")?;
        writeln!(out, "\"others\": {{")?;
        for (position, (kind, objects)) in (1..).zip(&self.others) {
            write_list(out, kind, objects, if position < self.others.len() { "," } else { "" })?;
        }
        writeln!(out, "}}}}")
    }
}

impl Document {
    /// A large dump is nearly always one JSON document, which is read without holding its text.
    /// `None` for anything else, such as YAML, a pipe or a file with a mistake.
    fn stream(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_BYTES as u64)?;
        serde_json::from_reader(BufReader::new(File::open(path).ok()?)).ok()
    }

    fn parse(text: &str) -> anyhow::Result<Vec<Self>> {
        yaml::documents(text).or_else(|error| {
            // A later version need not have this one's fields.
            match yaml::documents::<Header>(text) {
                Ok(headers) => headers
                    .iter()
                    .try_for_each(|header| check_version(&header.kind, &header.version))?,
                Err(_) => bail!("{error} ({NEITHER})"),
            }
            bail!(error)
        })
    }

    fn into_snapshot(self) -> anyhow::Result<Snapshot> {
        let Self {
            taken_at: Some(taken_at),
            settings,
            nodes,
            pods,
            config_maps,
            mut others,
            unread,
            mut failing,
            ..
        } = self
        else {
            bail!("the snapshot has no takenAt");
        };
        let others = other_kinds().filter_map(|kind| Some((kind, others.remove(kind)?))).collect();
        let unread = other_kinds().filter(|&kind| unread.contains(kind)).collect();
        let failing =
            other_kinds().filter_map(|kind| Some((kind, failing.remove(kind)?))).collect();
        let pods = pods.into_iter().map(|RedactedPod(pod)| pod).collect();
        Ok(Snapshot { taken_at, settings, nodes, pods, config_maps, others, unread, failing })
    }

    fn into_items(self) -> anyhow::Result<Vec<Item>> {
        let Self { items, kind, api_version, metadata, spec, status, data, webhooks, .. } = self;
        if items.is_some() || kind.ends_with("List") {
            return Ok(items.unwrap_or_default());
        }
        ensure!(!kind.is_empty(), NEITHER);
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status, "data": data, "webhooks": webhooks});
        Ok(vec![object.try_into().map_err(anyhow::Error::msg)?])
    }
}

fn check_version(kind: &str, version: &Value) -> anyhow::Result<()> {
    ensure!(
        kind != KIND || *version == VERSION,
        "unknown snapshot version {}; this release reads version {VERSION}",
        quoted(&version.to_string())
    );
    Ok(())
}

fn write_list(
    out: &mut dyn Write,
    key: &str,
    objects: &[impl Serialize],
    end: &str,
) -> std::io::Result<()> {
    write!(out, "\"{key}\": [")?;
    for (position, object) in objects.iter().enumerate() {
        write!(out, "{}\n{}", if position > 0 { "," } else { "" }, compact(object))?;
    }
    writeln!(out, "]{end}")
}

/// Without the fields that read back the same when they are absent.
pub(super) fn compact(object: &impl Serialize) -> Value {
    /// Where an empty value or a zero means something.
    const VERBATIM: [&str; 11] = [
        "attributes",
        "deviceSelector",
        "metadata",
        "data",
        "affinity",
        "nodeSelector",
        "tolerations",
        "jobHints",
        "members",
        "hard",
        "limits",
    ];
    fn is_kept(value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, field| {
                    if VERBATIM.contains(&&**key) {
                        key == "deviceSelector" || (*field != json!({}) && *field != json!([]))
                    } else {
                        is_kept(field)
                    }
                });
                !fields.is_empty()
            }
            Value::Array(items) => {
                for item in items.iter_mut() {
                    is_kept(item);
                }
                !items.is_empty()
            }
            other => *other != "" && *other != false,
        }
    }
    let mut value = json!(object);
    yaml::drop_nulls(&mut value);
    is_kept(&mut value);
    value
}
