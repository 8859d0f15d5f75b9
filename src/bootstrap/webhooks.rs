//! Fills in the chart's webhooks: the authority to trust, and the paths that hold the secret.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhook;
use serde_json::{Value, json};

use super::{Bootstrap, Duties, patch};
use crate::device::WANTS_CARDS;
use crate::k8s::call;
use crate::options::USUAL_NAME;

const CONDITION: &str = "wants-cards";

impl Bootstrap {
    pub(super) async fn set_up_webhooks(
        &self,
        authority: Option<&[u8]>,
        duties: Duties,
    ) -> anyhow::Result<()> {
        let api = self.webhooks();
        let found = call(api.get_opt(USUAL_NAME)).await.context("cannot read the webhooks")?;
        let Some(configuration) = found else { return Ok(()) };
        let change = |hook: &MutatingWebhook| {
            let (client, mut change) = (&hook.client_config, Value::Null);
            let bundle = client.ca_bundle.as_ref().map_or(&[][..], |it| &it.0);
            if let Some(bundle) = authority.and_then(|own| self.bundle_with(own, bundle)) {
                change["clientConfig"]["caBundle"] = json!(ByteString(bundle.into()));
            }
            let kind = hook.name.trim_end_matches(".toposched.io");
            let path = format!("/admit/{kind}/{}", self.webhook_secret.reveal());
            // While a rollout changes the Secret's name, replicas disagree, and the leader's word counts.
            let is_stale = client.service.as_ref().is_some_and(|service| {
                service.path.as_ref().is_none_or(|old| duties.leads && *old != path)
            });
            if matches!(kind, "binding" | "claim") && is_stale {
                change["clientConfig"]["service"]["path"] = path.into();
            }
            let has_condition =
                hook.match_conditions.iter().flatten().any(|it| it.name == CONDITION);
            if kind == "binding-fallback" && duties.pass_cardless_bindings && !has_condition {
                let expression =
                    format!("{WANTS_CARDS:?} in object.metadata.?annotations.orValue({{}})");
                change["matchConditions"] = json!([{"name": CONDITION, "expression": expression}]);
            }
            change.as_object_mut()?.insert("name".into(), hook.name.clone().into());
            Some(change)
        };
        let hooks = configuration.webhooks.iter().flatten();
        let changes: Vec<Value> = hooks.clone().filter_map(change).collect();
        if !changes.is_empty() {
            // A patch would put the webhooks that it names first, and each fallback must stay behind.
            let order = Vec::from_iter(hooks.map(|hook| json!({"name": hook.name})));
            let changes = json!({"$setElementOrder/webhooks": order, "webhooks": changes});
            patch(&api, &configuration, changes).await.context("cannot update the webhooks")?;
            tracing::info!("updated the webhooks");
        }
        Ok(())
    }

    /// `None` if the bundle is right. It drops only our own earlier authority, since any other may
    /// be that of a replica with another Secret.
    fn bundle_with(&self, own: &[u8], bundle: &[u8]) -> Option<String> {
        let [own, earlier, bundle] =
            [own, &self.published_authority, bundle].map(String::from_utf8_lossy);
        let others = bundle.replace(&*earlier, "");
        (!bundle.contains(&*own)).then(|| format!("{}\n{own}", others.trim()).trim_start().into())
    }
}
