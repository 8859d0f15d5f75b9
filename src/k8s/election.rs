//! Which replica grants cards: the holder of one Lease.
//!
//! Safety does not depend on timing. A hand-over reads the Lease after it has locked its node, so
//! either it learns that it has been deposed, or its successor finds the lock and fences its pod.
//! So a standby may take over early, and a leader need not step down while the API server is away.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout};

use super::api::ApiError;
use super::client::{Client, call};
use crate::k8s::objects::Object;

const NAME: &str = "toposched";
const ADDRESS: &str = "toposched.io/peer-address";
const TOKEN: &str = "toposched.io/peer-token";

/// A standby takes over from a leader that answers it once the Lease has not changed for this long.
const DURATION: Duration = Duration::from_secs(15);
/// It takes over this soon from a leader that neither renews the Lease nor answers it.
const DEAD_AFTER: Duration = Duration::from_millis(1500);
const RENEW_EVERY: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(250);
/// A leader that cannot renew for this long says that it is not ready.
const CUT_OFF_AFTER: Duration = Duration::from_secs(10);
const RESIGN_WITHIN: Duration = Duration::from_secs(2);

/// How to reach the leader. Only who may read the Lease knows the token.
#[derive(Clone, PartialEq, Eq)]
pub struct Peer {
    pub address: String,
    pub token: String,
}

pub struct Election {
    client: Client,
    namespace: String,
    /// The holder's name in our current or last term.
    holder: Option<String>,
}

/// What a standby has seen of one version of the Lease.
struct Observation {
    resource_version: String,
    since: Instant,
    /// The last sign that its holder may be alive.
    silent_since: Instant,
}

impl Observation {
    fn of(lease: &Lease) -> Self {
        let now = Instant::now();
        Self { resource_version: lease.resource_version().into(), since: now, silent_since: now }
    }
}

impl Election {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.into(), holder: None }
    }

    /// Returns once we lead, with a client whose hand-overs last only as long as this term.
    /// `follow` is told who leads meanwhile, and `answers` asks that replica whether it is alive.
    pub async fn campaign(
        &mut self,
        own: &Peer,
        follow: impl Fn(Option<Peer>),
        answers: impl AsyncFn(&Peer) -> bool,
    ) -> Client {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        let holder = format!("{host}_{:016x}", fastrand::u64(..));
        let mut observed: Option<Observation> = None;
        loop {
            let step = async {
                let asked = Instant::now();
                let lease = self.read().await?;
                let incumbent = lease
                    .as_ref()
                    .and_then(holder_of)
                    .filter(|&name| name != holder && Some(name) != self.holder.as_deref());
                if let Some(lease) = lease.as_ref().filter(|_| incumbent.is_some()) {
                    let unchanged = observed
                        .take()
                        .filter(|it| it.resource_version == lease.resource_version());
                    let seen = observed.insert(unchanged.unwrap_or_else(|| Observation::of(lease)));
                    follow(peer_of(lease));
                    // An API server that is slow for us is slow for the leader's renewals too.
                    let is_excused = asked.elapsed() > RENEW_EVERY
                        || match peer_of(lease) {
                            Some(leader) => {
                                timeout(RENEW_EVERY, answers(&leader)).await == Ok(true)
                            }
                            None => true,
                        };
                    if is_excused {
                        seen.silent_since = Instant::now();
                    }
                    if seen.since.elapsed() < DURATION && seen.silent_since.elapsed() < DEAD_AFTER {
                        return Ok(false);
                    }
                }
                follow(None);
                self.acquire(lease, &holder, own).await.map(|()| true)
            };
            match step.await {
                Ok(true) => break,
                Ok(false) | Err(ApiError::Conflict(_)) => {}
                Err(error) => {
                    tracing::warn!(error = ?error.to_string(), "cannot take part in the election");
                    // The leader may be just as unable to renew.
                    observed = None;
                }
            }
            sleep(POLL_EVERY).await;
        }
        self.holder = Some(holder.clone());
        Client { tenure: Some((self.namespace.clone(), holder)), ..self.client.clone() }
    }

    /// Returns once another replica has the Lease. `set_cut_off` is told after each renewal whether
    /// the API server has long been out of reach.
    pub async fn hold(&self, set_cut_off: impl Fn(bool)) {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_EVERY).await;
            match self.change_own(|spec| spec.renew_time = Some(MicroTime(Timestamp::now()))).await
            {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return,
                Err(error) => tracing::warn!(error = ?error.to_string(), "cannot renew the Lease"),
            }
            set_cut_off(renewed.elapsed() >= CUT_OFF_AFTER);
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        // A renewal that was cut short may land in between.
        for _ in 0..2 {
            if let Ok(Ok(_)) =
                timeout(RESIGN_WITHIN, self.change_own(|spec| spec.holder_identity = None)).await
            {
                return;
            }
        }
    }

    pub(super) async fn holder(&self) -> Result<Option<String>, ApiError> {
        Ok(self.read().await?.as_ref().and_then(holder_of).map(Into::into))
    }

    async fn acquire(
        &self,
        lease: Option<Lease>,
        holder: &str,
        own: &Peer,
    ) -> Result<(), ApiError> {
        let now = Some(MicroTime(Timestamp::now()));
        let transitions = lease.as_ref().and_then(|lease| lease.spec.as_ref()?.lease_transitions);
        let spec = LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let named = |name: &str| ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let exists = lease.is_some();
        let mut metadata = lease.map_or_else(|| named(NAME), |lease| lease.metadata);
        metadata
            .annotations
            .get_or_insert_default()
            .extend([(ADDRESS.into(), own.address.clone()), (TOKEN.into(), own.token.clone())]);
        let (lease, params) = (Lease { metadata, spec: Some(spec) }, PostParams::default());
        if exists {
            return call(self.leases().replace(NAME, &params, &lease)).await.map(drop);
        }
        let created = call(self.leases().create(&params, &lease)).await;
        if let Err(ApiError::Rejected(_)) = created {
            // Run by hand, we may be the first to need the namespace.
            let namespace = Namespace { metadata: named(&self.namespace), ..Namespace::default() };
            let _ =
                call(kube::Api::all(self.client.kube.clone()).create(&params, &namespace)).await;
        }
        created.map(drop)
    }

    /// Returns whether the Lease was ours to change. The write carries the version that was read.
    async fn change_own(&self, edit: impl FnOnce(&mut LeaseSpec)) -> Result<bool, ApiError> {
        let is_ours =
            |lease: &Lease| self.holder.is_some() && holder_of(lease) == self.holder.as_deref();
        let Some(mut lease) = self.read().await?.filter(is_ours) else { return Ok(false) };
        edit(lease.spec.get_or_insert_default());
        call(self.leases().replace(NAME, &PostParams::default(), &lease)).await.map(|_| true)
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        call(self.leases().get_opt(NAME)).await
    }

    fn leases(&self) -> kube::Api<Lease> {
        kube::Api::namespaced(self.client.kube.clone(), &self.namespace)
    }
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn peer_of(lease: &Lease) -> Option<Peer> {
    Some(Peer {
        address: lease.annotation(ADDRESS)?.into(),
        token: lease.annotation(TOKEN)?.into(),
    })
}
