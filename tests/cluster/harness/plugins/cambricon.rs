//! Cambricon's plugin needs exactly one Pending pod on its node that is flagged as not assigned.

use super::Client;
use crate::harness::{PODS, annotation, list};

pub const PROFILE: &str = "CAMBRICON_DSMLU_PROFILE";
const FLAG: &str = "CAMBRICON_DSMLU_ASSIGHED";

pub async fn allocate(api: &Client, node: &str) -> Result<String, String> {
    let pods =
        api.get(&format!("{PODS}?fieldSelector=spec.nodeName={node},status.phase=Pending")).await?;
    let flagged = list(&pods["items"]).iter().filter(|pod| annotation(pod, FLAG) == Some("false"));
    let [pod] = Vec::from_iter(flagged)[..] else { return Err("no single candidate pod".into()) };
    api.annotate(pod, FLAG, "true").await?;
    Ok(annotation(pod, PROFILE).ok_or("the pod has no profile")?.into())
}
