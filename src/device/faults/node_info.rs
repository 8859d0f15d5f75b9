//! NodeD's report on the host itself, in `mindx-dl/mindx-dl-nodeinfo-<node>`.

use serde::Deserialize;

use super::{NodeReport, document, level};
use crate::model::{Fault, FaultLevel, FaultReport, FaultScope, Origin, Strings};

pub const SOURCE: &str = "noded";
pub const NAME_PREFIX: &str = "mindx-dl-nodeinfo-";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    node_info: NodeInfo,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeInfo {
    fault_dev_list: Option<Vec<Part>>,
    #[serde(default)]
    node_status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Part {
    fault_code: Option<Vec<String>>,
    fault_level: String,
}

pub fn parse(node: &str, data: &Strings) -> Result<NodeReport, String> {
    let Document { node_info } = document(data, "NodeInfo")?;
    Ok(NodeReport::new(node, FaultReport::new(SOURCE, Origin::Agent, node_info.faults())))
}

impl NodeInfo {
    /// The parts count even under a healthy status, which clusterd writes for a node in use.
    pub fn faults(&self) -> Vec<Fault> {
        let of_part = |part: &Part| {
            node_faults(
                part.fault_code.iter().flatten().cloned(),
                &part.fault_level,
                level(&part.fault_level),
            )
        };
        let mut faults: Vec<Fault> =
            self.fault_dev_list.iter().flatten().flat_map(of_part).collect();
        let overall = match self.node_status.as_str() {
            "UnHealthy" | "PreSeparate" => FaultLevel::Isolating,
            "SubHealthy" => FaultLevel::SubHealth,
            _ => return faults,
        };
        let status = Fault::new(&self.node_status, overall, FaultScope::Node)
            .sparing_if_precaution(&self.node_status);
        let gravity = |fault: &Fault| (fault.level, !fault.spares_running);
        if faults.iter().all(|fault| gravity(fault) < gravity(&status)) {
            faults.push(status);
        }
        faults
    }
}

/// One fault for each code, or one named `otherwise` if there is no code.
pub fn node_faults(
    codes: impl Iterator<Item = String>,
    otherwise: &str,
    level: FaultLevel,
) -> Vec<Fault> {
    let fault =
        |code: &str| Fault::new(code, level, FaultScope::Node).sparing_if_precaution(otherwise);
    let faults: Vec<Fault> = codes.map(|code| fault(&code)).collect();
    if faults.is_empty() { vec![fault(otherwise)] } else { faults }
}
