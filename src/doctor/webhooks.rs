//! The webhook through which Volcano's pods get their cards, and what is left of HAMi's.

use serde_json::Value;

use super::{Check, Context, Finding, each, text, volcano};
use crate::k8s::objects::Object;
use crate::snapshot::{Program, WEBHOOKS};

/// Each with the configuration that has it.
pub fn all<'a>(context: &Context<'a>) -> Vec<(String, &'a Value)> {
    let configurations = context.snapshot.objects(WEBHOOKS).iter();
    configurations
        .flat_map(|all| {
            each(&all.data["webhooks"])
                .map(|hook| (format!("MutatingWebhookConfiguration {}", all.name()), hook))
        })
        .collect()
}

pub fn check(context: &Context) -> Vec<Finding> {
    let hooks = all(context);
    let at = |route| hooks.iter().find(move |(_, hook)| calls(hook, route));
    let mut findings = Vec::new();
    if let Some(bridge) =
        volcano::bridges(context).next().filter(|_| !context.snapshot.unread.contains(WEBHOOKS))
    {
        findings.extend(match at("/admit/binding") {
            Some((object, hook)) => binding(context, object, hook),
            None => {
                let message =
                    "no webhook reviews Volcano's Bindings, so its pods are bound with no cards";
                vec![Check::BindingWebhook.error(
                    &format!("ConfigMap {}", bridge.full_name()),
                    message,
                    "install the chart with volcano.enabled=true",
                )]
            }
        });
    }
    let is_needless =
        at("/admit/pod").is_some() || context.running(Program::HamiScheduler).next().is_none();
    for (object, _) in
        hooks.iter().filter(|(_, hook)| text(&hook["name"]).ends_with("hami.io") && is_needless)
    {
        let message = "HAMi's webhook still sends pods with cards to hami-scheduler";
        findings.push(Check::HamiWebhook.warning(
            object,
            message,
            "delete it, and let toposched's admission take over",
        ));
    }
    findings
}

pub fn calls(hook: &Value, route: &str) -> bool {
    let client = &hook["clientConfig"];
    [&client["url"], &client["service"]["path"]]
        .iter()
        .any(|address| text(address).ends_with(route))
}

fn binding(context: &Context, object: &str, hook: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |is_grave, message: &str, fix: &str| {
        findings.push(Check::BindingWebhook.error(object, message, fix).grave_if(is_grave))
    };
    if !each(&hook["rules"])
        .flat_map(|rule| each(&rule["resources"]))
        .any(|resource| ["pods/binding", "pods/*", "*/*"].contains(&text(resource)))
    {
        add(true, "it is not called for Bindings", "give it a rule for CREATE on pods/binding");
    }
    if hook["failurePolicy"] == "Ignore" {
        add(
            true,
            "while toposched is down, Volcano's pods are bound with no cards",
            "set failurePolicy: Fail",
        );
    }
    if hook["timeoutSeconds"].as_u64() < Some(30) {
        add(
            false,
            "a Binding has little time to wait its turn, and a denied one splits its gang",
            "set timeoutSeconds: 30",
        );
    }
    let by_user = each(&hook["matchConditions"])
        .map(|condition| text(&condition["expression"]))
        .filter(|rule| rule.contains("system:serviceaccount:"));
    for volcano in volcano::schedulers(context)
        .filter(|found| volcano::calls_us(context, found) != Some(false))
    {
        let account = Some(&*volcano.pod.spec.service_account_name)
            .filter(|name| !name.is_empty())
            .unwrap_or("default");
        let user = format!("system:serviceaccount:{}:{account}", volcano.pod.namespace_name());
        if by_user.clone().any(|rule| !rule.split(['"', '\'']).any(|quoted| quoted == user)) {
            add(
                true,
                &format!("it passes over the Bindings of {user}, so their pods get no cards"),
                "set volcano.namespace and volcano.serviceAccount in the chart",
            );
        }
    }
    findings
}
