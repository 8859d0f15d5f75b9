//! MindCluster's list of the top-of-rack switches and the nodes under each.

use std::collections::HashMap;

use serde::Deserialize;

use crate::k8s::objects::{self, Node, Strings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tors {
    /// By a node's address, that of its switch.
    switches: HashMap<String, String>,
    /// The switches are not linked to one another.
    pub is_single_layer: bool,
}

#[derive(Deserialize)]
struct Info {
    server_list: Vec<Switch>,
}

#[derive(Deserialize)]
struct Switch {
    tor_ip: String,
    server: Option<Vec<Server>>,
}

#[derive(Deserialize)]
struct Server {
    server_ip: String,
}

impl Tors {
    pub const NAMESPACE: &str = "kube-system";
    pub const NAME: &str = "basic-tor-node-cm";

    pub fn parse(data: &Strings) -> Result<Self, String> {
        let text = data.get("tor_info").ok_or("the key tor_info is missing")?;
        let info: Info = objects::json(text).map_err(|why| format!("tor_info: {why}"))?;
        let mut switches = HashMap::new();
        for Switch { tor_ip, server } in info.server_list {
            let servers = server.into_iter().flatten();
            switches.extend(servers.map(|it| (it.server_ip.trim().into(), tor_ip.trim().into())));
        }
        let level = data.get("tor_level").map_or("", |level| level.trim());
        Ok(Self { switches, is_single_layer: level.eq_ignore_ascii_case("single_layer") })
    }

    pub fn switch_of(&self, node: &Node) -> Option<&str> {
        self.switches.get(node.internal_address()?).map(String::as_str)
    }
}
