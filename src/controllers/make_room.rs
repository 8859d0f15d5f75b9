//! Makes room for the jobs that wait. For each it plans, tries the evictions out, holds the room,
//! and only then evicts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Controller, evict};
use crate::app::App;
use crate::bind::fence;
use crate::engine::{Action, Engine, Job, Limits, RoomOutcome, RoomPlan, Victim};
use crate::k8s::api::{Budget, Eviction};
use crate::k8s::{Api, ApiError, Recorder};
use crate::ledger::Time;
use crate::model::{PodRef, Uid};
use crate::tasks::blocking;
use crate::text::{counted, line, some_of, without_secrets};

const JOBS_PER_RUN: usize = 8;
/// Pods end and disruption budgets change, so a job is planned again after this long.
const PLAN_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// A pod that could not be evicted is left alone for this long, and twice as long each further time.
const FIRST_BACKOFF: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// After its reservation has run out, a job leaves the room to others for this long.
const RESERVATION_PAUSE: Duration = Duration::from_secs(300);

/// By namespace. Each is listed once in a run, when it first has a victim.
type Budgets = HashMap<Arc<str>, Vec<Budget>>;

pub struct MakeRoom {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    recorder: Arc<Recorder>,
    /// By job.
    attempts: HashMap<Arc<str>, Attempt>,
    /// The pods that would not go, each with the end and the length of its backoff.
    stuck: HashMap<Uid, (Time, Duration)>,
}

#[derive(Default)]
struct Attempt {
    /// When the next one is due.
    next: Time,
    /// The actions that the job's policy allowed.
    actions: Vec<Action>,
    /// When the job's last reservation ends.
    reserved_until: Option<Time>,
}

impl Controller for MakeRoom {
    const NAME: &str = "make-room";

    async fn reconcile(&mut self) {
        let mut budgets = Budgets::new();
        for (job, actions) in blocking(|| self.due()) {
            let attempt = self.attempts.entry(job.name.clone()).or_default();
            attempt.next = self.engine.view().ledger.now() + PLAN_AGAIN_AFTER;
            attempt.actions.clone_from(&actions);
            if let Err(error) = self.make_room(&job, &actions, &mut budgets).await {
                tracing::warn!(pod = %job.pod, error = ?error.to_string(), "cannot make room yet");
            }
        }
    }
}

impl MakeRoom {
    pub fn new(app: &App) -> Self {
        let App { api, engine, recorder, .. } = app.clone();
        Self { api, engine, recorder, attempts: HashMap::new(), stuck: HashMap::new() }
    }

    /// The jobs to plan now, each with the actions that are worth a try.
    fn due(&mut self) -> Vec<(Job, Vec<Action>)> {
        let view = self.engine.view();
        let (now, jobs) = (view.ledger.now(), view.waiting_jobs(self.api.now()));
        let names: HashSet<&Arc<str>> = jobs.iter().map(|job| &job.name).collect();
        self.attempts.retain(|name, _| names.contains(name));
        self.stuck.retain(|uid, _| view.ledger.hold_of_pod(uid).is_some());
        let reservations =
            view.ledger.all_nominations().filter(|(_, hold)| hold.is_for_starving_job());
        for nominee in reservations.filter_map(|(_, hold)| Some(&hold.nomination()?.nominee)) {
            if !names.contains(nominee) {
                self.engine.withdraw_nominations(nominee);
            }
        }

        let holds = view.ledger.nodes().flat_map(|info| &info.holds);
        let lowest = std::cell::LazyCell::new(|| {
            holds.filter(|it| it.is_bound()).map(|it| it.priority).min()
        });
        let mut due = Vec::new();
        for job in jobs.iter().filter(|job| !view.is_being_scheduled(job)) {
            let attempt = self.attempts.get(&job.name);
            let has_run_out = |until: Time| (until..until + RESERVATION_PAUSE).contains(&now);
            let could_help = |action: &Action| match action {
                Action::Move => view.pods.has_movable(),
                Action::Preempt => lowest.is_some_and(|lowest| lowest < job.request().priority),
                Action::Restart => false,
                Action::Reserve => {
                    !attempt.and_then(|it| it.reserved_until).is_some_and(has_run_out)
                }
            };
            let actions: Vec<Action> = view.actions_for(job).filter(could_help).collect();
            let at = attempt.filter(|it| it.actions == actions).map(|it| it.next);
            let has_work =
                !actions.is_empty() || view.ledger.nominations(&job.name).next().is_some();
            if has_work && at.is_none_or(|at| at <= now) {
                due.push((at, job.clone(), actions));
            }
        }
        // Jobs take turns, so that those for which nothing helps cannot starve the others.
        due.sort_by_key(|(at, ..)| *at);
        // A long backlog that can only reserve must not hold up the jobs that may evict.
        let (patient, mut due): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|it| it.2 == [Action::Reserve]);
        due.truncate(JOBS_PER_RUN);
        due.extend(patient.into_iter().take(JOBS_PER_RUN));
        due.sort_by_cached_key(|(_, job, _)| job.order());
        due.into_iter().map(|(_, job, actions)| (job, actions)).collect()
    }

    async fn make_room(
        &mut self,
        job: &Job,
        actions: &[Action],
        budgets: &mut Budgets,
    ) -> Result<(), ApiError> {
        let view = self.engine.view();
        let inherited = view.pods.refusal(&job.pod.uid).filter(|it| it.offered.is_none());
        if let Some(refused) = inherited.filter(|_| !job.is_volcanos) {
            // Only the scheduler knows which nodes suit the pod, so it must ask us again.
            fence(&*self.api, &job.pod).await?;
            self.engine.requeued(&job.pod.uid, refused.attempt);
            self.plan_again_in(job, Duration::from_secs(2));
            return Ok(());
        }
        if view.is_room_coming(job) {
            return Ok(());
        }
        drop(view);
        let plan = loop {
            let plan = match blocking(|| self.plan(job, actions, budgets)) {
                Some(RoomOutcome::Planned(plan)) => plan,
                Some(RoomOutcome::Free) => return Ok(()),
                None | Some(RoomOutcome::TooManyMoves(_)) => {
                    self.engine.withdraw_nominations(&job.name);
                    return Ok(());
                }
            };
            let mut namespaces = plan.victims.iter().map(|victim| &victim.pod.namespace);
            let Some(unlisted) = namespaces.find(|it| !budgets.contains_key(*it)) else {
                break plan;
            };
            budgets.insert(unlisted.clone(), self.api.budgets(unlisted).await?);
        };
        self.carry_out(job, *plan, budgets).await
    }

    fn plan(&self, job: &Job, actions: &[Action], budgets: &Budgets) -> Option<RoomOutcome> {
        let view = self.engine.view();
        let limits = Limits {
            is_stuck: &|uid| {
                self.stuck.get(uid).is_some_and(|(until, _)| view.ledger.now() < *until)
            },
            is_permitted: &|pods| budgets.values().flatten().all(|budget| budget.allows(pods)),
        };
        let mut rooms = actions.iter().filter_map(|&action| view.plan_room(job, action, limits));
        rooms.find(|room| !matches!(room, RoomOutcome::TooManyMoves(_)))
    }

    async fn carry_out(
        &mut self,
        job: &Job,
        plan: RoomPlan,
        budgets: &mut Budgets,
    ) -> Result<(), ApiError> {
        if plan.action == Action::Reserve && plan.is_in_force(job, &self.engine.view()) {
            return Ok(());
        }
        if plan.victims.iter().any(|victim| victim.goes_later) {
            self.plan_again_in(job, Duration::from_secs(2));
            let is_held = self
                .engine
                .view()
                .ledger
                .nominations(&job.name)
                .any(|it| !it.1.is_for_starving_job());
            if is_held && plan.victims.iter().all(|victim| victim.goes_later) {
                return Ok(());
            }
        }
        for Victim { pod, .. } in &plan.victims {
            if let Err(error) = self.api.evict(pod, Eviction::DryRun).await {
                self.give_up_on(job, pod, &error);
                return Ok(());
            }
        }
        let RoomPlan { action, nodes, mut victims, statement, .. } = plan;
        victims.retain(|victim| !victim.goes_later);
        let until =
            statement.ledger.nominations(&job.name).find_map(|it| Some(it.1.nomination()?.until));
        if !self.api.still_leads().await? || self.engine.commit(statement).is_err() {
            self.plan_again_in(job, Duration::from_secs(1));
            return Ok(());
        }
        self.attempts.entry(job.name.clone()).or_default().reserved_until =
            until.filter(|_| action == Action::Reserve);

        for (done, victim) in victims.iter().enumerate() {
            if let Err(error) = self.evict(job, victim).await {
                let staying = victims[done..].iter().filter_map(|it| it.replacement.as_ref());
                staying.for_each(|(_, owner)| self.engine.release(owner));
                self.give_up_on(job, &victim.pod, &error);
                return Ok(());
            }
            let covering =
                budgets.values_mut().flatten().filter(|it| it.pods.contains(&victim.pod.uid));
            covering.for_each(|budget| budget.allowed = budget.allowed.saturating_sub(1));
        }
        let (reason, what) = match action {
            Action::Move => ("MovingPods", "moved"),
            Action::Preempt | Action::Restart => ("Preempting", "evicted"),
            Action::Reserve => ("RoomReserved", ""),
        };
        let names = some_of(victims.iter().map(|victim| victim.pod.to_string()), 4);
        let pods = format!("; {} {what}: {names}", counted(victims.len(), "pod"));
        let pods = if victims.is_empty() { " as other pods end" } else { &pods };
        let owner = if job.gang.is_some() { "this pod's gang" } else { "this pod" };
        self.recorder.tell_pod(
            &job.pod,
            reason,
            format!("cards on {} are kept for {owner}{pods}", some_of(&nodes, 4)),
        );
        Ok(())
    }

    async fn evict(
        &self,
        job: &Job,
        Victim { pod, node, replacement, .. }: &Victim,
    ) -> Result<(), ApiError> {
        let (cause, reason, message) = match replacement {
            Some((to, _)) => (
                "move",
                "Moved",
                format!(
                    "evicted from {node} to make room for pod {}; cards on {to} are kept for its replacement",
                    job.pod
                ),
            ),
            None => (
                "preemption",
                "Preempted",
                format!("evicted from {node} for pod {} of higher priority", job.pod),
            ),
        };
        evict(&*self.api, &self.engine, pod, Eviction::Graceful, cause).await?;
        self.recorder.tell_pod(pod, reason, message);
        Ok(())
    }

    fn give_up_on(&mut self, job: &Job, victim: &PodRef, error: &ApiError) {
        let why = line(&without_secrets(&error.to_string()));
        self.recorder.warn_pod(
            &job.pod,
            "EvictionRefused",
            format!("pod {victim} cannot be evicted to make room for this pod: {why}"),
        );
        let uid = victim.uid.clone();
        let length =
            self.stuck.get(&uid).map_or(FIRST_BACKOFF, |(_, last)| LONGEST_BACKOFF.min(*last * 2));
        self.stuck.insert(uid, (self.engine.view().ledger.now() + length, length));
        self.plan_again_in(job, Duration::ZERO);
    }

    fn plan_again_in(&mut self, job: &Job, pause: Duration) {
        self.attempts.entry(job.name.clone()).or_default().next =
            self.engine.view().ledger.now() + pause;
    }
}
