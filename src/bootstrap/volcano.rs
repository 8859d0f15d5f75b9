//! Writes the configuration that Volcano needs, and keeps Volcano's copy of it up to date.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use regex::NoExpand;
use serde_json::json;

use super::{Bootstrap, patch};
use crate::k8s::call;
use crate::options::USUAL_NAME;

/// Of the chart's ConfigMap with the template, and of the Secret that we make from it.
pub const NAME: &str = "toposched-volcano";
const KEY: &str = "volcano-scheduler.conf";

impl Bootstrap {
    pub(super) async fn configure_volcano(&self) -> anyhow::Result<()> {
        let chart = call(self.own::<ConfigMap>().get_opt(NAME)).await?;
        let Some(template) = chart.and_then(|map| map.data?.remove("template")) else {
            return Ok(());
        };
        let host = regex::escape(&format!("{USUAL_NAME}.{}.svc", self.names.namespace));
        let url = regex::Regex::new(&format!(
            r"http://(?:[^/@\s]*@)?({host}[\w.]*:\d+)/volcano(?:/[\w-]+)?"
        ))?;
        let address = url.captures(&template).context("the template has no URL of ours")?;
        let own =
            format!("http://volcano:{}@{}/volcano", self.volcano_secret.reveal(), &address[1]);
        let wanted = url.replace_all(&template, NoExpand(&own));

        let written = self.read(NAME).await?.remove(KEY).unwrap_or_default();
        let written = String::from_utf8_lossy(&written.0);
        if let Some((namespace, name)) = &self.names.volcano_config {
            let api = self.maps_in(namespace);
            let describe = || format!("cannot update Volcano's ConfigMap {namespace}/{name}");
            if let Some(map) = call(api.get_opt(name)).await.with_context(describe)?
                && let Some(text) = map.data.as_ref().and_then(|data| data.get(KEY))
                && url.is_match(text)
            {
                // A copy that someone has edited keeps the edits, and gets only the new URL.
                let is_unedited = text.split_whitespace().eq(written.split_whitespace());
                let new = if is_unedited {
                    wanted.clone()
                } else {
                    url.replace_all(text, NoExpand(&own))
                };
                if !new.split_whitespace().eq(text.split_whitespace()) {
                    patch(&api, &map, json!({"data": {KEY: new}})).await.with_context(describe)?;
                    tracing::info!("updated Volcano's configuration");
                }
            }
        }
        if written != wanted {
            self.write(NAME, [(KEY.into(), ByteString(wanted.as_bytes().into()))].into(), false)
                .await?;
        }
        Ok(())
    }
}
