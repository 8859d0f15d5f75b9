//! Does in the cluster what a chart cannot, since it must render the same text every time: makes
//! the secrets and the certificate, and gives them to the API server and to Volcano.
//!
//! It writes only fields that the chart leaves out, so applying the chart again undoes nothing.

mod secrets;
mod volcano;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Secret as SecretObject};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::k8s::{ApiError, Client, call};
use crate::options::USUAL_NAME;
use crate::server::{Certificate, Replica, Secret};

const TICK: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Longer than a Binding can be on its way.
const OLD_BINDINGS_END_WITHIN: Duration = Duration::from_secs(60);

/// The names of the objects. The Secrets are in our namespace.
pub struct Names {
    pub namespace: String,
    pub secret: String,
    /// `None` if the certificate comes from files, and someone else publishes its authority.
    pub tls_secret: Option<String>,
    /// The namespace and name of Volcano's configuration.
    pub volcano_config: Option<(String, String)>,
}

pub struct Bootstrap {
    client: Client,
    names: Names,
    published_authority: Vec<u8>,
    pub webhook_secret: Secret,
    pub volcano_secret: Secret,
    pub certificate: Option<Certificate>,
}

/// What this replica does beyond what all do.
#[derive(Clone, Copy, Default, PartialEq)]
struct Duties {
    /// Only the leader writes to Volcano, so that Volcano gets no URL that an older leader refuses.
    leads: bool,
    /// Every Binding for a pod with cards now has the annotation that says so.
    pass_cardless_bindings: bool,
}

impl Bootstrap {
    /// Returns once the secrets exist and the webhooks are set up, however long that takes.
    pub async fn start(client: &Client, names: Names) -> Self {
        let (published_authority, webhook_secret, volcano_secret) = Default::default();
        let client = client.clone();
        let mut this = Self {
            client,
            names,
            published_authority,
            webhook_secret,
            volcano_secret,
            certificate: None,
        };
        while !this.reconcile(Duties::default()).await {}
        this
    }

    pub async fn run(mut self, replica: Arc<Replica>) {
        let (mut changes, mut done, mut leads_since) = (self.changes(), None, None);
        loop {
            if tokio::time::timeout(TICK, changes.next()).await.is_ok() {
                done = None;
            }
            let leader = replica.leading();
            leads_since = leader.as_ref().map(|_| leads_since.unwrap_or_else(Instant::now));
            let duties = Duties {
                leads: leader.is_some(),
                pass_cardless_bindings: leader.zip(leads_since).is_some_and(|(app, since)| {
                    let is_recent = since.elapsed() < OLD_BINDINGS_END_WITHIN;
                    app.options.annotates_volcano_pods
                        && !(is_recent && app.store.found_unannotated.load(Ordering::Relaxed))
                }),
            };
            if done != Some(duties) {
                done = self.reconcile(duties).await.then_some(duties);
            }
        }
    }

    /// Returns whether all is in order, after a pause if not.
    async fn reconcile(&mut self, duties: Duties) -> bool {
        let outcome = async {
            self.read_secrets().await?;
            let authority = self.read_certificate().await?;
            let authority = authority.map(|it| it.0);
            self.set_up_webhooks(authority.as_deref(), duties).await?;
            self.published_authority = authority.unwrap_or_default();
            if duties.leads {
                self.configure_volcano().await?;
            }
            anyhow::Ok(())
        };
        let Err(error) = outcome.await else { return true };
        // Replicas race to do the same, and the loser has only to look again.
        if !matches!(error.downcast_ref(), Some(ApiError::Conflict(_))) {
            tracing::warn!(error = format!("{error:#}"), "cannot set up the secrets and webhooks");
            tokio::time::sleep(RETRY_AFTER).await;
        }
        false
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        fn of<K>(client: &Client, api: kube::Api<K>, name: &str) -> BoxStream<'static, ()>
        where
            K: kube::Resource<DynamicType = ()>
                + Clone
                + std::fmt::Debug
                + DeserializeOwned
                + Send
                + 'static,
        {
            let by_name = watcher::Config::default().fields(&format!("metadata.name={name}"));
            client.watch(api, by_name).map(drop).boxed()
        }
        let Names { secret, tls_secret, volcano_config, .. } = &self.names;
        let secrets = tls_secret
            .iter()
            .chain([secret])
            .map(|name| of(&self.client, self.own::<SecretObject>(), name));
        let volcanos = volcano_config
            .iter()
            .map(|(namespace, name)| of(&self.client, self.maps_in(namespace), name));
        let others = [
            of(&self.client, self.webhooks(), USUAL_NAME),
            of(&self.client, self.own::<ConfigMap>(), volcano::NAME),
        ];
        select_all(secrets.chain(volcanos).chain(others)).ready_chunks(64).map(drop).boxed()
    }

    fn own<K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> kube::Api<K> {
        kube::Api::namespaced(self.client.kube.clone(), &self.names.namespace)
    }

    fn maps_in(&self, namespace: &str) -> kube::Api<ConfigMap> {
        kube::Api::namespaced(self.client.kube.clone(), namespace)
    }

    fn webhooks(&self) -> kube::Api<MutatingWebhookConfiguration> {
        kube::Api::all(self.client.kube.clone())
    }
}

/// A conflict unless the object is still as it was read.
async fn patch<K>(api: &kube::Api<K>, read: &K, mut change: Value) -> Result<(), ApiError>
where
    K: kube::Resource + Clone + std::fmt::Debug + DeserializeOwned,
{
    change["metadata"]["resourceVersion"] = read.meta().resource_version.clone().into();
    let name = read.meta().name.as_deref().unwrap_or_default();
    call(api.patch(name, &PatchParams::apply(USUAL_NAME), &Patch::Strategic(change)))
        .await
        .map(drop)
}
