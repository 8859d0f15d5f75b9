//! The webhooks through which pods reach us and Volcano's get their cards, and what is left of HAMi's.

use serde_json::Value;

use super::{Check, Context, Finding, each, migration, text, volcano};
use crate::k8s::objects::Object;
use crate::options::USUAL_NAME;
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
    let mut findings = Vec::new();
    if let Some(bridge) =
        volcano::bridges(context).next().filter(|_| !context.snapshot.unread.contains(WEBHOOKS))
    {
        findings.extend(match find(context, "/admit/binding") {
            Some((object, hook)) => binding(context, &object, hook),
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
    let hamis = hooks.iter().filter(|(_, hook)| text(&hook["name"]).ends_with("hami.io"));
    findings.extend(hamis.filter_map(|(object, hook)| hami(context, object, hook)));
    findings.extend(pod_webhook(context).into_iter().chain(failing_calls(context)));
    findings
}

/// The chart leaves a path that holds a secret for toposched to fill in, so a name counts too.
pub fn find<'a>(context: &Context<'a>, route: &str) -> Option<(String, &'a Value)> {
    let name = format!("{}.toposched.io", route.trim_start_matches("/admit/"));
    all(context).into_iter().find(|(_, hook)| calls(hook, route) || hook["name"] == *name)
}

fn calls(hook: &Value, route: &str) -> bool {
    let client = &hook["clientConfig"];
    [&client["url"], &client["service"]["path"]]
        .iter()
        .any(|address| text(address).ends_with(route))
}

/// Whether the API server lets a request through when it cannot call this webhook.
pub fn fails_open(context: &Context, hook: &Value) -> bool {
    let is_fallback = |other: &Value| {
        calls(other, "/admit/fallback")
            && other["rules"] == hook["rules"]
            && other["failurePolicy"] != "Ignore"
    };
    let mut later = all(context).into_iter().skip_while(|(_, other)| *other != hook);
    hook["failurePolicy"] == "Ignore" && !later.any(|(_, other)| is_fallback(other))
}

pub fn is_served_by_chart(hook: &Value) -> bool {
    hook["clientConfig"]["service"]["name"] == USUAL_NAME && hook["failurePolicy"] != "Ignore"
}

fn hami(context: &Context, object: &str, hook: &Value) -> Option<Finding> {
    let Some(hami) = context.running(Program::HamiScheduler).next() else {
        let fix = "delete it, or set its failurePolicy to Ignore if you may go back to HAMi";
        if hook["failurePolicy"] != "Ignore" {
            let message = "nothing answers HAMi's webhook, so the API server refuses the pods that it matches";
            return Some(
                Check::HamiWebhook.warning(object, message, fix).grave_if(hook["rules"].is_array()),
            );
        }
        // It is what the way back needs.
        let is_kept = context.snapshot.stopped().any(|it| it.program == Program::HamiScheduler);
        let message = "HAMi's webhook is still registered, and no hami-scheduler answers it";
        return (!is_kept).then(|| Check::HamiWebhook.warning(object, message, "delete it"));
    };
    let (message, fix) = match migration::stands_by(context, hami) {
        true if hook["failurePolicy"] == "Ignore" || context.own().next().is_none() => return None,
        true => (
            "HAMi's webhook will refuse every pod once hami-scheduler is stopped",
            "set its failurePolicy to Ignore first",
        ),
        false => (
            "HAMi's webhook still sends pods with cards to hami-scheduler",
            "follow docs/migrate.md",
        ),
    };
    let matters = migration::stands_by(context, hami) || find(context, "/admit/pod").is_some();
    matters.then(|| Check::HamiWebhook.warning(object, message, fix))
}

/// Workloads that were written for HAMi name no scheduler.
fn pod_webhook(context: &Context) -> Option<Finding> {
    let hami = context.snapshot.stopped().find(|it| it.program == Program::HamiScheduler)?;
    let is_missing =
        find(context, "/admit/pod").is_none() && !context.snapshot.unread.contains(WEBHOOKS);
    (is_missing && context.own().next().is_some()).then(|| {
        Check::NoPodWebhook.error(
            &hami.title(),
            "hami-scheduler is stopped and toposched's admission is off, so new pods go to the default scheduler and get no cards",
            "upgrade the chart with --reuse-values --set admission.enabled=true",
        )
    })
}

/// Secrets and certificates cannot be compared from here, but schedulers say when a call fails.
fn failing_calls(context: &Context) -> Option<Finding> {
    context.own().find(|own| own.pod.is_up())?;
    let is_about_us = |said: &str| {
        let is_webhook = said.contains("failed calling webhook") && said.contains("toposched.io");
        let is_volcano = said.contains("/volcano") && said.contains("code 403");
        is_webhook
            || is_volcano
            || said.contains("toposched does not accept")
            || said.contains("call to toposched's webhook failed")
    };
    let pods = context.snapshot.pods.iter().filter(|pod| pod.node().is_none());
    let mut failed =
        pods.filter_map(|pod| Some((pod, &pod.failed_condition("PodScheduled")?.message)));
    let (pod, said) = failed.find(|(_, said)| is_about_us(said))?;
    Some(Check::FailingCalls.error(
        &format!("Pod {}", pod.full_name()),
        &format!("a call to toposched failed while its scheduler was placing it: {said}"),
        "check that the network policy lets the caller in, and that Volcano's urlPrefix is the one in the Secret toposched-volcano; toposched's log says if it cannot update that or its webhooks",
    ))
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
    if fails_open(context, hook) {
        add(
            true,
            "while toposched is down, Volcano's pods are bound with no cards",
            "set failurePolicy: Fail",
        );
    }
    if hook["timeoutSeconds"].as_u64() < Some(30) {
        add(
            false,
            "its timeout is too short for a Binding that queues for a device plugin, and a denied Binding leaves its gang partly started",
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
                &format!("it is not called for the Bindings of {user}, so their pods get no cards"),
                "set volcano.namespace and volcano.serviceAccount in the chart",
            );
        }
    }
    findings
}
