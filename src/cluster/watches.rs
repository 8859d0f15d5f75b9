//! Watches that never end, whatever the API server does.

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::api::{OptionalWatch, Watch};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Short, so that changes count again within two seconds of the API server's return.
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// For a kind that is defined, but not in our version or not for us to read.
const LONGEST_ABSENCE: Duration = Duration::from_secs(120);

pub fn watch<K>(api: kube::Api<K>, config: watcher::Config) -> Watch<K>
where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let start = (watcher(api, config).boxed(), FIRST_BACKOFF);
    let events = futures::stream::unfold(start, |(mut events, mut backoff)| async move {
        loop {
            match events.next().await? {
                // Every attempt to list starts with this, so it proves nothing.
                Ok(event @ Event::Init) => return Some((event, (events, backoff))),
                Ok(event) => return Some((event, (events, FIRST_BACKOFF))),
                Err(error) => {
                    tracing::warn!(resource = %K::plural(&()), error = ?error.to_string(), "the watch broke; retrying");
                    sleep(backoff).await;
                    backoff = LONGEST_BACKOFF.min(backoff * 2);
                }
            }
        }
    });
    events.boxed()
}

pub fn watch_optional(client: kube::Client, kind: &'static str) -> OptionalWatch {
    let open = move |client: &kube::Client| {
        watcher(dynamic(client, kind), watcher::Config::default()).boxed()
    };
    let start = (open(&client), client, None::<Duration>);
    let events = futures::stream::unfold(
        start,
        move |(mut events, client, mut absence)| async move {
            if let Some(pause) = absence {
                wait_for_definition(&client, kind).await;
                sleep(pause).await;
            }
            loop {
                let error = match events.next().await? {
                    // The reader starts afresh after any break, and this would end an absence.
                    Ok(Event::Init) => continue,
                    Ok(event) => return Some((Some(event), (events, client, None))),
                    Err(error) => error,
                };
                match status(&error) {
                    Some(code @ (403 | 404)) => {
                        if code == 403 && absence.is_none() {
                            tracing::warn!(
                                kind,
                                "not allowed to watch this kind; going on without it"
                            );
                        }
                        absence = Some(
                            absence.map_or(FIRST_BACKOFF, |pause| LONGEST_ABSENCE.min(pause * 2)),
                        );
                        return Some((None, (open(&client), client, absence)));
                    }
                    _ => {
                        tracing::warn!(kind, error = ?error.to_string(), "the watch broke; retrying");
                        sleep(LONGEST_BACKOFF).await;
                        return Some((Some(Event::Init), (open(&client), client, None)));
                    }
                }
            }
        },
    );
    events.boxed()
}

/// Returns once the kind has a CustomResourceDefinition, or that cannot be learnt.
async fn wait_for_definition(client: &kube::Client, kind: &str) {
    let name = kind.split('/').next().unwrap_or_default();
    let definitions = dynamic(client, "customresourcedefinitions.apiextensions.k8s.io/v1");
    let mut events =
        watcher(definitions, watcher::Config::default().fields(&format!("metadata.name={name}")))
            .boxed();
    // A built-in kind has none.
    while name.matches('.').count() > 1 {
        match events.next().await {
            Some(Ok(Event::Init | Event::InitDone | Event::Delete(_))) => {}
            Some(Err(error)) if status(&error) != Some(403) => sleep(LONGEST_BACKOFF).await,
            _ => return,
        }
    }
}

pub fn dynamic(client: &kube::Client, kind: &str) -> kube::Api<DynamicObject> {
    let (name, version) = kind.split_once('/').unwrap_or_default();
    let (plural, group) = name.split_once('.').unwrap_or_default();
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, plural), plural);
    kube::Api::all_with(client.clone(), &resource)
}

fn status(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
