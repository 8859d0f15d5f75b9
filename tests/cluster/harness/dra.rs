//! ResourceSlices as drivers publish them, claims as users write them, and a checker of allocations
//! that shares no code with toposched.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::{Value, json};

use super::{ADMISSION, Api, Edit, PODS, eventually, list, name, pod, read_yaml, text};

pub const DRIVER: &str = "gpu.nvidia.com";
pub const SHARING_DRIVER: &str = "hami-core-gpu.project-hami.io";
pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
pub const CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const TEMPLATES: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates";
pub const TAINT_RULES: &str = "/apis/resource.k8s.io/v1alpha3/devicetaintrules";
pub const ROOT: &str = "resource.kubernetes.io/pcieRoot";
/// Of every card.
pub const MEMORY_MIB: u64 = 16_384;

/// Cards `gpu-0` and so on in bus order, four to a PCIe root. As NVIDIA's driver does, it lists
/// them in no fixed order.
pub fn resource_slice(node: &str, driver: &str, count: usize) -> Value {
    let device = |index: usize| {
        let attributes = json!({
            "type": {"string": "gpu"}, "uuid": {"string": format!("{node}-{index}")}, "productName": {"string": "NVIDIA A40"},
            "resource.kubernetes.io/pciBusID": {"string": format!("0000:{:02x}:00.0", 16 + index)},
            ROOT: {"string": format!("pci0000:{}", index / 4)},
        });
        let all = format!("{MEMORY_MIB}Mi");
        let device = json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": all}}});
        let divisible = |all: &str, least: &str, step: &str| json!({"value": all, "requestPolicy": {"default": all, "validRange": {"min": least, "max": all, "step": step}}});
        match driver {
            SHARING_DRIVER => device.and("allowMultipleAllocations", true).and(
                "capacity",
                json!({"memory": divisible(&all, "1Mi", "1Mi"), "cores": divisible("100", "0", "1")}),
            ),
            _ => device,
        }
    };
    let mut devices = Vec::from_iter((0..count).map(device));
    fastrand::Rng::with_seed(node.bytes().map(u64::from).sum()).shuffle(&mut devices);
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({"metadata": {"name": format!("{node}-{driver}")}, "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}})
}

pub fn selector(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// It has its driver's name.
pub fn class(driver: &str) -> Value {
    let expression =
        format!("device.driver == '{driver}' && device.attributes['{driver}'].type == 'gpu'");
    json!({"metadata": {"name": driver}, "spec": {"selectors": selector(&expression)}})
}

/// What a request or a subrequest asks for.
pub fn gpus(count: usize) -> Value {
    json!({"deviceClassName": DRIVER, "count": count})
}

/// The spec of a claim with one request.
pub fn claim_of(request: Value) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": request}]}})
}

pub fn claim(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

pub fn template(name: &str, spec: Value) -> Value {
    claim(name, json!({"spec": spec}))
}

/// `field` says whether the names are those of claims or of templates.
fn pod_naming(name: &str, field: &str, names: &[&str]) -> Value {
    let claims =
        names.iter().enumerate().map(|(at, it)| json!({"name": format!("c{at}"), field: it}));
    let mut pod = pod(name, json!({})).with("resourceClaims", claims.collect());
    let used = (0..names.len()).map(|at| json!({"name": format!("c{at}")}));
    pod["spec"]["containers"][0]["resources"]["claims"] = used.collect();
    pod
}

pub fn pod_from(name: &str, templates: &[&str]) -> Value {
    pod_naming(name, "resourceClaimTemplateName", templates)
}

pub fn pod_with(name: &str, claims: &[&str]) -> Value {
    pod_naming(name, "resourceClaimName", claims)
}

/// Applies the shipped webhook for claims and one for pods, and waits until they are called.
pub async fn register_webhooks(api: &Api, origin: &str, authority: &str) {
    let client = |route: &str| json!({"url": format!("{origin}{route}"), "caBundle": BASE64_STANDARD.encode(authority)});
    let shipped = read_yaml("deploy/dra/webhook.yaml").remove(0).to_string();
    let mut manifest: Value =
        shipped.replace(DRIVER, &format!(r#"{DRIVER}\", \"{SHARING_DRIVER}"#)).parse().unwrap();
    let claims = manifest["webhooks"][0].take().and("clientConfig", client("/admit/claim"));
    let fallback = manifest["webhooks"][1].take().and("clientConfig", client("/admit/fallback"));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let pods = json!({
        "name": "pod.toposched.io", "clientConfig": client("/admit/pod"), "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "objectSelector": {"matchExpressions": [{"key": "toposched.io/webhook", "operator": "DoesNotExist"}]}, "failurePolicy": "Ignore",
    });
    api.create(
        &format!("{ADMISSION}/mutatingwebhookconfigurations"),
        &manifest.and("webhooks", json!([claims, fallback, pods])),
    )
    .await;
    let (dry_run, probe) = (format!("{PODS}?dryRun=All"), pod_with("probe", &["absent"]));
    eventually("admission", async || {
        api.create(&dry_run, &probe).await.to_string().contains("toposched.io/claims")
    })
    .await;
}

pub fn results(claim: &Value) -> &[Value] {
    claim["status"]["allocation"]["devices"]["results"].as_array().map_or(&[], Vec::as_slice)
}

/// The indices of the claim's cards, in order.
pub fn indices(claim: &Value) -> Vec<usize> {
    let mut indices =
        Vec::from_iter(results(claim).iter().map(|it| text(&it["device"])[4..].parse().unwrap()));
    indices.sort();
    indices
}

/// The names of a pod's claims.
pub fn claim_names(pod: &Value) -> Vec<&str> {
    let lists = [&pod["spec"]["resourceClaims"], &pod["status"]["resourceClaimStatuses"]];
    let entries = lists.into_iter().filter_map(Value::as_array).flatten();
    entries
        .chain([&pod["status"]["extendedResourceClaimStatus"]])
        .filter_map(|it| it["resourceClaimName"].as_str())
        .collect()
}

/// As the kubelet does before it starts a pod. That tries for ever, and a test gives up.
pub async fn prepare(api: &Api, pod: &Value) -> Result<(), String> {
    let delays = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(20);
    (|| check_reservations(api, pod)).retry(delays).await
}

async fn check_reservations(api: &Api, pod: &Value) -> Result<(), String> {
    for name in claim_names(pod) {
        let claim = api
            .send("GET", &format!("{CLAIMS}/{name}"), None)
            .await
            .map_err(|it| it.to_string())?;
        let mut users = claim["status"]["reservedFor"].as_array().into_iter().flatten();
        let is_here = results(&claim).iter().all(|it| it["pool"] == pod["spec"]["nodeName"]);
        if !is_here || !users.any(|user| user["uid"] == pod["metadata"]["uid"]) {
            return Err(format!("the claim {name} is not allocated for the pod on its node"));
        }
    }
    Ok(())
}

/// Panics at a card that is in two claims, or whose shares exceed it. Returns how many times each
/// card is allocated, by `<node>/<device>`.
pub fn check<'a>(claims: impl IntoIterator<Item = &'a Value>) -> BTreeMap<String, u64> {
    let mut used = BTreeMap::<String, [u64; 3]>::new();
    let of_cards = |it: &&Value| {
        [DRIVER, SHARING_DRIVER].contains(&text(&it["driver"])) && it["adminAccess"] != true
    };
    for result in claims.into_iter().flat_map(results).filter(of_cards) {
        let amount = |name: &str, all: u64| match result["consumedCapacity"][name].as_str() {
            Some(gib) if gib.ends_with("Gi") => {
                gib.trim_end_matches("Gi").parse::<u64>().unwrap() * 1024
            }
            Some(other) => other.trim_end_matches("Mi").parse().unwrap(),
            None => all,
        };
        let card = format!("{}/{}", text(&result["pool"]), text(&result["device"]));
        let [memory, cores, claims] = used.entry(card.clone()).or_default();
        (*memory, *cores, *claims) =
            (*memory + amount("memory", MEMORY_MIB), *cores + amount("cores", 100), *claims + 1);
        assert!(*memory <= MEMORY_MIB && *cores <= 100, "{card} is over-promised");
    }
    used.into_iter().map(|(card, [.., claims])| (card, claims)).collect()
}

/// Checks every state that the claims pass through, until it is dropped.
pub async fn keep_checking(api: &Api) {
    let mut events =
        watcher(kube::Api::<ResourceClaim>::all(api.0.clone()), watcher::Config::default()).boxed();
    let mut claims = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(claim) | Event::InitApply(claim)) => {
                claims.insert(claim.metadata.uid.clone(), json!(claim));
                check(claims.values());
            }
            Ok(Event::Delete(claim)) => drop(claims.remove(&claim.metadata.uid)),
            Ok(Event::Init) => claims.clear(),
            _ => {}
        }
    }
}

/// Removes every DRA object, with or without a controller.
pub async fn clear(api: &Api) {
    for path in [TEMPLATES, CLAIMS, SLICES, CLASSES, TAINT_RULES] {
        api.delete_all(path).await;
    }
    for claim in list(&api.get(CLAIMS).await["items"]) {
        let release = json!({"metadata": {"finalizers": null}});
        let _ = api.send("PATCH", &format!("{CLAIMS}/{}", name(claim)), Some(&release)).await;
    }
}
