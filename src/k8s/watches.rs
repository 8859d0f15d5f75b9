//! Watches that never end, whatever the API server does.

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Client;
use super::api::{Unavailable, Watch};

/// Short, so that changes count again within two seconds of the API server's return.
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// For a kind that is defined, but not in our version or not for us to read.
const LONGEST_ABSENCE: Duration = Duration::from_secs(120);

fn backoff(longest: Duration) -> ExponentialBackoff {
    let first = Duration::from_millis(100);
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .without_max_times()
        .build()
}

impl Client {
    pub fn watch<K>(&self, api: kube::Api<K>, config: watcher::Config) -> Watch<K>
    where
        K: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (failed, lists, mut listing) = (self.watch_failed.clone(), self.lists.clone(), None);
        let events = watcher(api, config).inspect(move |event| match event {
            // Until a list ends, it may have shown only a part of what has changed.
            Ok(Event::Init) => drop(listing.replace(lists.token())),
            Ok(Event::InitDone) => drop(listing.take()),
            Ok(_) => {}
            Err(_) => failed.store(true, Ordering::Relaxed),
        });
        let start = (events.boxed(), backoff(LONGEST_BACKOFF));
        let events = futures::stream::unfold(start, |(mut events, mut delays)| async move {
            loop {
                match events.next().await? {
                    // Every attempt to list starts with this, so it proves nothing.
                    Ok(Event::Init) => return Some((Ok(Event::Init), (events, delays))),
                    Ok(event) => return Some((Ok(event), (events, backoff(LONGEST_BACKOFF)))),
                    Err(error) => {
                        tracing::warn!(resource = %K::plural(&()), error = ?error.to_string(), "the watch broke; retrying");
                        sleep(delays.next()?).await;
                    }
                }
            }
        });
        events.boxed()
    }
}

/// After any error it starts again with a new list, whose end shows that the kind works again.
pub fn watch_optional(client: kube::Client, kind: &'static str) -> Watch<DynamicObject> {
    let (events, absences) = (OptionalWatch::open(&client, kind), backoff(LONGEST_ABSENCE));
    let start = OptionalWatch { client, kind, events, absences, failure: None, is_listed: false };
    futures::stream::unfold(start, async |mut watch| Some((watch.next().await?, watch))).boxed()
}

struct OptionalWatch {
    client: kube::Client,
    kind: &'static str,
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    absences: ExponentialBackoff,
    /// Why the last attempt ended.
    failure: Option<Unavailable>,
    is_listed: bool,
}

impl OptionalWatch {
    fn open(
        client: &kube::Client,
        kind: &str,
    ) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
        watcher(dynamic(client, kind), watcher::Config::default()).boxed()
    }

    async fn next(&mut self) -> Option<Result<Event<DynamicObject>, Unavailable>> {
        match self.failure.take() {
            Some(Unavailable::Absent | Unavailable::Forbidden) => {
                wait_for_definition(&self.client, self.kind).await;
                sleep(self.absences.next()?).await;
            }
            Some(Unavailable::Failing(_)) => sleep(LONGEST_BACKOFF).await,
            None => {}
        }
        let error = match self.events.next().await? {
            Ok(Event::Init) => return Some(Ok(Event::Init)),
            Ok(event) => {
                (self.absences, self.is_listed) = (backoff(LONGEST_ABSENCE), true);
                return Some(Ok(event));
            }
            Err(error) => error,
        };
        self.events = Self::open(&self.client, self.kind);
        let is_list = matches!(error, watcher::Error::InitialListFailed(_));
        let failure = match status(&error) {
            // An expired or throttled watch is no fault of the kind. The next list shows if it has one.
            Some(code) if code == 410 || (code == 429 && !is_list) => {
                return sleep(LONGEST_BACKOFF).map(|()| Some(Ok(Event::Init))).await;
            }
            // Once we have seen its objects, a refusal must not make us forget them.
            Some(403) if !self.is_listed => {
                tracing::warn!(
                    kind = self.kind,
                    "not allowed to watch this kind; going on without it"
                );
                Unavailable::Forbidden
            }
            Some(404) => Unavailable::Absent,
            _ => Unavailable::Failing(error.to_string()),
        };
        self.is_listed &= matches!(failure, Unavailable::Failing(_));
        Some(Err(self.failure.insert(failure).clone()))
    }
}

/// Returns once the kind has a CustomResourceDefinition, or that cannot be learnt.
async fn wait_for_definition(client: &kube::Client, kind: &str) {
    let name = kind.split('/').next().unwrap_or_default();
    let definitions = dynamic(client, "customresourcedefinitions.apiextensions.k8s.io/v1");
    let mut events =
        watcher(definitions, watcher::Config::default().fields(&format!("metadata.name={name}")))
            .boxed();
    // A built-in kind has none.
    while name.matches('.').count() > 1 && !name.ends_with(".resource.k8s.io") {
        match events.next().await {
            Some(Ok(Event::Init | Event::InitDone | Event::Delete(_))) => {}
            Some(Err(error)) if status(&error) != Some(403) => sleep(LONGEST_BACKOFF).await,
            _ => return,
        }
    }
}

pub fn dynamic(client: &kube::Client, kind: &str) -> kube::Api<DynamicObject> {
    kube::Api::all_with(client.clone(), &resource(kind))
}

pub fn resource(kind: &str) -> ApiResource {
    let (name, version) = kind.split_once('/').unwrap_or_default();
    let (plural, group) = name.split_once('.').unwrap_or_default();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, plural), plural)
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
