//! The background tasks of a process. None of them ever ends, so one that does is a fault.

use anyhow::anyhow;
use tokio::task::{AbortHandle, JoinSet};

/// Dropping it stops the tasks.
#[derive(Default)]
pub struct Tasks {
    set: JoinSet<()>,
    names: Vec<(&'static str, AbortHandle)>,
}

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.names.push((name, self.set.spawn(task)));
    }

    /// Waits until a task returns, panics or is aborted. The process must then exit, because it
    /// would go on answering its probes with part of its work undone.
    pub async fn failure(&mut self) -> anyhow::Error {
        let (id, how) = match self.set.join_next_with_id().await {
            Some(Ok((id, ()))) => (id, "it returned".into()),
            Some(Err(error)) => (error.id(), error.to_string()),
            None => std::future::pending().await,
        };
        let name =
            self.names.iter().find(|(_, task)| task.id() == id).map_or("", |&(name, _)| name);
        anyhow!("the background task {name} has ended: {how}")
    }

    /// Runs `work` to its end, unless a task fails first.
    pub async fn supervise<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            failure = self.failure() => Err(failure),
        }
    }

    /// Waits for tasks that have been told to end.
    pub async fn join(self) {
        self.set.join_all().await;
    }

    /// A task that is planning cannot be cancelled, and would panic if the runtime ended under it.
    pub async fn stop(mut self) {
        self.set.shutdown().await;
    }
}

/// Runs work that may take long, such as planning, while another thread takes over this worker's
/// other tasks.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match tokio::runtime::Handle::current().runtime_flavor() {
        tokio::runtime::RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::app::App;
    use crate::k8s::MemoryApi;

    #[tokio::test(start_paused = true)]
    async fn the_death_of_any_task_of_the_server_is_a_failure_that_names_it() {
        let start = || App::new(Arc::new(MemoryApi::default()), Default::default()).start();
        let an_hour = || tokio::time::sleep(std::time::Duration::from_secs(3600));
        let mut tasks = start();
        tasks.supervise(an_hour()).await.unwrap();
        for victim in 0..tasks.names.len() {
            tasks = start();
            let (name, task) = tasks.names[victim].clone();
            task.abort();
            let failure = tasks.supervise(an_hour()).await.unwrap_err().to_string();
            assert!(failure.contains(&format!("task {name} has ended")), "{failure}");
        }
    }
}
