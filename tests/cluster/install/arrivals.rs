//! Pods that come, run and go all the while, on a cluster that they keep nearly full.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use crate::harness::*;

/// More pods than fit, so that some always wait.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Arrivals {
    pub created: Cell<usize>,
    pub ended: Cell<usize>,
    /// How often the API server would not create a pod. It is tried again, as a controller would.
    pub refused: Cell<usize>,
}

impl Arrivals {
    /// Runs `steps` while pods arrive. Then every pod must have run, on the cards of its record.
    pub async fn during(
        &self,
        cluster: &Cluster,
        pod: impl AsyncFn(usize) -> Value,
        steps: impl Future<Output = ()>,
    ) {
        let (api, is_over) = (&cluster.api, Cell::new(false));
        let flow = async {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                let pods = api.list(PODS).await;
                checker::check(api, &cluster.kubelet.mounts()).await;
                let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
                let oldest =
                    running.clone().min_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]));
                if let Some(pod) = oldest.filter(|_| is_over.get() || pods.len() >= AT_ONCE) {
                    api.delete_all(&format!("{PODS}/{}", name(pod))).await;
                    self.ended.update(|count| count + 1);
                } else if !is_over.get() && pods.len() < 2 * AT_ONCE {
                    let outcome =
                        api.send("POST", PODS, Some(&pod(self.created.get()).await)).await;
                    outcome.iter().for_each(|_| self.created.update(|count| count + 1));
                    if let Err(error) = outcome {
                        println!("{error}");
                        self.refused.update(|count| count + 1);
                    }
                }
            }
        };
        let whole = async {
            self.expect_progress(cluster).await;
            steps.await;
            is_over.set(true);
            self.wait_for(cluster, "every pod to have run", || {
                self.ended.get() == self.created.get()
            })
            .await;
        };
        tokio::select! {
            () = whole => {}
            () = flow => {}
            () = checker::keep_checking(api) => {}
        }
        println!(
            "{} pods ran, and {} creations were refused",
            self.ended.get(),
            self.refused.get()
        );
    }

    /// Waits until more pods have run than fit at once.
    pub async fn expect_progress(&self, cluster: &Cluster) {
        let goal = self.ended.get() + AT_ONCE;
        self.wait_for(cluster, "more pods to run", || self.ended.get() >= goal).await;
    }

    async fn wait_for(&self, cluster: &Cluster, what: &str, holds: impl Fn() -> bool) {
        let (mut start, mut ended) = (Instant::now(), self.ended.get());
        while !holds() {
            if std::mem::replace(&mut ended, self.ended.get()) != ended {
                start = Instant::now();
            }
            if start.elapsed() > PATIENCE {
                let pods = cluster.api.list(PODS).await;
                pods.iter().for_each(|pod| println!("{} {}", name(pod), pod["status"]));
                panic!("gave up waiting for {what}\n{}", cluster.logs());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Two nodes of two cards, which the pods of [`limits`] fill in several ways.
pub fn nodes() -> Vec<Value> {
    ["oak", "elm"].map(|name| node(name, 2, 15_360)).into()
}

pub fn limits(number: usize) -> Value {
    [slice(9216), slice(6144), json!({"nvidia.com/gpumem": 9216}), whole(1), slice(3072)]
        [number % 5]
        .clone()
}
