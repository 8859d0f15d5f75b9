//! `explain`, against what the server and the scheduler really do.

mod agreement;
mod jobs;
mod manifests;
mod remedies;
mod wording;

use crate::harness::*;

impl Testbed {
    pub fn explain(&self, pod: &str) -> Value {
        toposched_json(
            &["explain", pod, "--kubeconfig", self.plane.kubeconfig_of("admin").to_str().unwrap()],
            "",
        )
    }
}

/// Each object of the manifest, on this dump.
fn explain_on(cluster: &Value, manifest: &str) -> Result<Value, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cluster.to_string()).unwrap();
    let args = ["explain", "-f", "-", "-o", "json", "--snapshot", file.path().to_str().unwrap()];
    toposched(&args, manifest).map(|text| text.parse().unwrap())
}
