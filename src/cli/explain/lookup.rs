//! Finds the pod or the job that a user means by a name.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::bail;

use crate::app::App;
use crate::inspect::explain::{self, Explanation, Verdict};
use crate::inspect::without_pods;
use crate::k8s::objects::{Object, Pod};
use crate::text::{quoted, similar, some_of, suggestion};
use crate::workload::job_names;

const POD_KINDS: [&str; 3] = ["pod", "pods", "po"];
const JOB_KINDS: [&str; 6] = ["job", "gang", "vcjob", "deploy", "sts", "pg"];

/// In this order, so that a pod wins over a job of the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Pod,
    Job,
}

/// `given` is the namespace of `-n`. Without one, `usual` is tried first and then every other.
pub fn explain(
    app: &App,
    pods: &[Arc<Pod>],
    typed: &str,
    given: Option<&str>,
    usual: &str,
) -> anyhow::Result<Explanation> {
    let (mut known, mut kinds) = (BTreeSet::new(), BTreeSet::from(JOB_KINDS.map(String::from)));
    for pod in pods {
        known.insert((Kind::Pod, pod.namespace_name().to_owned(), pod.name().to_owned()));
        for job in job_names(pod) {
            known.insert((Kind::Job, pod.namespace_name().into(), job.name.into()));
            kinds.insert(job.kind.to_lowercase());
        }
    }
    for job in without_pods(app, &[]) {
        known.insert((Kind::Job, job.namespace.to_string(), job.job.name.into()));
        kinds.insert(job.job.kind.to_lowercase());
    }

    let is_job_kind = |word: &str| {
        let word = word.split('.').next().unwrap_or_default().to_lowercase();
        kinds.contains(&word) || kinds.contains(word.trim_end_matches('s'))
    };
    let is_known =
        |namespace: &str, name: &str| known.iter().any(|it| it.1 == namespace && it.2 == name);
    let (kind, given, name) = match typed.split_once('/') {
        Some((word, name)) if POD_KINDS.contains(&word) => (Some(Kind::Pod), given, name),
        Some((word, name)) if is_job_kind(word) && !is_known(word, name) => {
            (Some(Kind::Job), given, name)
        }
        Some((namespace, name)) => (None, Some(namespace), name),
        None => (None, given, typed),
    };
    let named = Vec::from_iter(
        known.iter().filter(|it| it.2 == name && kind.is_none_or(|own| own == it.0)),
    );
    let namesakes =
        BTreeSet::from_iter(named.iter().map(|(_, namespace, name)| format!("{namespace}/{name}")));
    let home = given.unwrap_or(usual);
    let (kind, namespace, _) = match named.iter().find(|it| it.1 == home) {
        Some(found) => found,
        None if given.is_none() && namesakes.len() == 1 => named[0],
        None if given.is_none() && namesakes.len() > 1 => {
            bail!(
                "several namespaces have {}, so name one of these: {}",
                quoted(name),
                some_of(namesakes, 8)
            )
        }
        None => {
            let near = similar(name, known.iter().map(|it| &*it.2));
            let near = known.iter().filter(|it| Some(&*it.2) == near).max_by_key(|it| it.1 == home);
            let hint = near.map(|(_, namespace, name)| suggestion(&format!("{namespace}/{name}")));
            let typed = quoted(&format!("{home}/{name}"));
            bail!("unknown pod or job {typed}{}", hint.unwrap_or_default())
        }
    };
    let is_meant = |pod: &&Arc<Pod>| match kind {
        _ if pod.namespace_name() != namespace => false,
        Kind::Pod => pod.name() == name,
        Kind::Job => job_names(pod).iter().any(|job| job.name == name),
    };
    // A job that has finished, or that has no cards, is explained by one of its pods.
    let of_pod = || {
        Some(explain::pod(app, pods.iter().filter(is_meant).min_by_key(|it| it.has_finished())?))
    };
    let of_job = (*kind == Kind::Job).then(|| explain::job(app, namespace, name)).flatten();
    let (telling, vague) = match of_job {
        Some(it) if it.verdict == Verdict::NoCards && it.members.is_empty() => (None, Some(it)),
        other => (other, None),
    };
    telling.or_else(of_pod).or(vague).ok_or_else(|| anyhow::anyhow!("{} has no pods", quoted(name)))
}
