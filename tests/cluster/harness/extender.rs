//! The toposched binary, and calls to it as kube-scheduler makes them.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::checker::{Amounts, add, card_key};
use super::process::{Process, free_port};
use super::{eventually, name, repository};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_toposched");

pub struct Extender {
    pub process: Process,
    pub url: String,
    pub admin_url: String,
    directory: PathBuf,
    args: Vec<String>,
}

/// Filter's answer about one node.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fits,
    Failed(String),
    Unresolvable(String),
}

impl Extender {
    pub async fn start(directory: &Path, command: &[&str]) -> Self {
        let [listen, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let addresses = ["--listen", &listen, "--admin-listen", &admin];
        let args: Vec<String> = command.iter().chain(&addresses).map(|&arg| arg.into()).collect();
        let extender = Self {
            process: Process::spawn(directory, PROGRAM, &args),
            url: format!("http://{listen}"),
            admin_url: format!("http://{admin}"),
            directory: directory.into(),
            args,
        };
        extender.wait_until_ready().await;
        extender
    }

    /// `kill -9`, and a new process on the same ports, which may not be ready yet.
    pub fn respawn(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&self.directory, PROGRAM, &self.args);
    }

    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready().await;
    }

    pub async fn wait_until_ready(&self) {
        eventually("a ready extender", async || self.admin("/readyz").await.0 == 200).await;
    }

    pub async fn admin(&self, path: &str) -> (u16, String) {
        http(Request::get(format!("{}{path}", self.admin_url)).body(Body::empty()).unwrap()).await
    }

    pub async fn api(&self, path: &str) -> Value {
        let (status, text) = self.admin(&format!("/api/v1/{path}")).await;
        assert_eq!(status, 200, "{path}: {text}");
        text.parse().unwrap()
    }

    /// Whether it has caught up and grants cards, as a standby never does.
    pub async fn grants(&self) -> bool {
        self.admin("/metrics").await.1.contains("\ntoposched_ready 1")
    }

    /// How many binds and Bindings this process has turned away.
    pub async fn failed_binds(&self) -> usize {
        self.metric("toposched_binds_total{outcome=\"refused\"}").await
    }

    /// 0 for a series that is absent.
    pub async fn metric(&self, series: &str) -> usize {
        let metrics = self.admin("/metrics").await.1;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0, |value| value.parse().unwrap())
    }

    pub async fn ledger(&self) -> Vec<Value> {
        serde_json::from_str(&self.admin("/api/v1/nodes").await.1).unwrap()
    }

    /// What the extender reports as used, of each card in use.
    pub async fn used(&self) -> Amounts {
        let mut used = Amounts::new();
        for node in self.ledger().await {
            for card in node["cards"].as_array().unwrap() {
                let amounts =
                    ["memoryMiB", "cores", "slots"].map(|key| card["used"][key].as_u64().unwrap());
                let pool_or_id = card["id"].as_str().unwrap().split('#').next().unwrap();
                add(
                    &mut used,
                    &[(card_key(node["name"].as_str().unwrap(), pool_or_id), amounts)].into(),
                );
            }
        }
        used.retain(|_, amounts| *amounts != [0; 3]);
        used
    }

    pub async fn call(&self, verb: &str, body: Value) -> Value {
        post_json(&format!("{}/{verb}", self.url), &body).await
    }

    pub async fn filter(&self, pod: &Value, nodes: &[&str]) -> Vec<Verdict> {
        let reply =
            self.call("filter", json!({"Pod": pod, "Nodes": null, "NodeNames": nodes})).await;
        let verdict = |node: &&str| match (
            reply["FailedNodes"][node].as_str(),
            reply["FailedAndUnresolvableNodes"][node].as_str(),
        ) {
            (Some(reason), None) => Verdict::Failed(reason.into()),
            (None, Some(reason)) => Verdict::Unresolvable(reason.into()),
            _ => {
                assert!(
                    reply["NodeNames"]
                        .as_array()
                        .is_some_and(|passed| passed.contains(&json!(node))),
                    "{reply}"
                );
                Verdict::Fits
            }
        };
        nodes.iter().map(verdict).collect()
    }

    pub async fn prioritize(&self, pod: &Value, nodes: &[&str]) -> Vec<u64> {
        let reply =
            self.call("prioritize", json!({"Pod": pod, "Nodes": null, "NodeNames": nodes})).await;
        let score = |entry: &Value| {
            (entry["Host"].as_str().unwrap().to_owned(), entry["Score"].as_u64().unwrap())
        };
        let scores: BTreeMap<_, _> = reply.as_array().unwrap().iter().map(score).collect();
        nodes.iter().map(|&node| scores[node]).collect()
    }

    pub async fn bind(&self, pod: &Value, node: &str) -> Result<(), String> {
        let body = json!({"PodName": name(pod), "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": node});
        self.call("bind", body).await["Error"].as_str().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Waits until filter refuses the pod for this reason, and checks that bind does too.
    pub async fn expect_refusal(&self, pod: &Value, node: &str, reason: &str) {
        self.expect_filtered_out(pod, node, reason).await;
        let error = self.bind(pod, node).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }

    /// For a reason that only filter checks, such as that the rest of a gang does not fit.
    pub async fn expect_filtered_out(&self, pod: &Value, node: &str, reason: &str) {
        let refused = async || match self.filter(pod, &[node]).await.remove(0) {
            Verdict::Failed(text) | Verdict::Unresolvable(text) => text.contains(reason),
            Verdict::Fits => false,
        };
        eventually(&format!("{} to be refused with {reason:?}", name(pod)), refused).await;
    }

    pub async fn expect_fit(&self, pod: &Value, node: &str) {
        eventually(&format!("{} to fit", name(pod)), async || {
            self.filter(pod, &[node]).await == [Verdict::Fits]
        })
        .await;
    }
}

/// A test that gives up on a pod shows why the pod was last refused.
impl Drop for Extender {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(mut server) = TcpStream::connect(self.admin_url.trim_start_matches("http://"))
        {
            let _ = server.set_read_timeout(Some(Duration::from_secs(5)));
            let _ = server.write_all(b"GET /api/v1/decisions HTTP/1.0\r\n\r\n");
            let reply = std::io::read_to_string(server).unwrap_or_default();
            let latest: Vec<&str> = reply.split("},{").take(25).collect();
            println!("--- the latest decisions\n{}", latest.join("\n"));
        }
    }
}

pub async fn post_json(url: &str, body: &Value) -> Value {
    let (status, text) = http(Request::post(url).body(body.to_string().into()).unwrap()).await;
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Status 0 if there was no answer.
pub async fn http(request: Request<Body>) -> (u16, String) {
    match Client::builder(TokioExecutor::new()).build_http().request(request).await {
        Ok(response) => {
            let status = response.status().as_u16();
            let body =
                to_bytes(Body::new(response.into_body()), usize::MAX).await.unwrap_or_default();
            (status, String::from_utf8_lossy(&body).into())
        }
        Err(error) => (0, error.to_string()),
    }
}

/// Runs a command to its end: its output, or else its error.
pub fn toposched(args: &[&str], input: &str) -> Result<String, String> {
    let Output { status, stdout, stderr } =
        run(Command::new(PROGRAM).env_clear().args(args), input);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

/// What a command that succeeds prints as JSON.
pub fn toposched_json(args: &[&str], input: &str) -> Value {
    toposched(&[args, &["-o", "json"]].concat(), input).unwrap().parse().unwrap()
}

/// In the repository, unless the command has a directory.
pub fn run(command: &mut Command, input: &str) -> Output {
    if command.get_current_dir().is_none() {
        command.current_dir(repository(""));
    }
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early need not read it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}
