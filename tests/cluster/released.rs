//! Every name that a release has offered is still offered. `released/surface.txt` has the flags,
//! routes, JSON fields and metric series, as the released binary printed them. The unit test in
//! `src/released.rs` checks the names in `released/names.txt`.
//!
//! To pin a new release, run this test with `RELEASED_BIN` set to its binary.

use std::collections::BTreeSet;
use std::process::Command;

use axum::http::Request;

use crate::harness::*;

const FILE: &str = "tests/cluster/released/surface.txt";
const SNAPSHOT: &str = "--snapshot tests/cluster/snapshots/version-1.json";
const COMMANDS: &str = "serve,demo,simulate,status,explain,doctor,snapshot,policy check,\
    topology import,topology check,topology show";
const VIEWS: [&str; 6] = ["summary", "nodes", "nodes/dgx-1", "pending", "decisions", "config"];

fn output(program: &str, words: &str) -> String {
    String::from_utf8(run(Command::new(program).env_clear().args(words.split(' ')), "").stdout)
        .unwrap()
}

fn fields(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, it)| fields(&format!("{path}.{key}"), it, found))
        }
        Value::Array(items) => items.iter().for_each(|it| fields(&format!("{path}[]"), it, found)),
        _ => drop(found.insert(path.into())),
    }
}

async fn surface(program: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for command in COMMANDS.split(',') {
        let help = output(program, &format!("{command} --help"));
        let options = help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-') && !line.starts_with("- "));
        let flags = options.flat_map(|line| {
            line.split([' ', ',', '[']).take(3).filter(|word| word.starts_with('-'))
        });
        let variables = help.split(['=', ' ']).filter(|word| word.starts_with("TOPOSCHED_"));
        found.extend(flags.chain(variables).map(|name| format!("flag {command} {name}")));
    }
    let reports =
        ["status", "doctor", "explain -f examples/pods.yaml", "explain -f examples/gang.yaml"];
    let files = [
        "policy check examples/policy.yaml",
        "topology check examples/topology.yaml",
        "topology show examples/topology.yaml",
    ];
    let simulate = format!("simulate --policy default {SNAPSHOT}");
    for words in reports
        .map(|it| format!("{it} {SNAPSHOT}"))
        .into_iter()
        .chain(files.map(Into::into))
        .chain([simulate])
    {
        let command: Vec<&str> =
            words.split(' ').take_while(|word| word.chars().all(char::is_alphabetic)).collect();
        let report = output(program, &format!("{words} --output json")).parse().expect(&words);
        fields(&format!("json {} ", command.join(" ")), &report, &mut found);
    }

    let directory = tempfile::tempdir().unwrap();
    let [listen, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let demo = Process::spawn(
        directory.path(),
        program,
        ["demo", "--listen", &listen, "--admin-listen", &admin],
    );
    eventually("the demo", async || demo.log().contains("Ctrl-C")).await;
    let send = async |method: &str, url: String| {
        http(Request::builder().method(method).uri(url).body("".into()).unwrap()).await
    };
    let get = async |path: &str| send("GET", format!("http://{admin}{path}")).await;
    for view in VIEWS {
        fields(
            &format!("api {view} "),
            &get(&format!("/api/v1/{view}")).await.1.parse().expect(view),
            &mut found,
        );
    }
    let pending: Value = get("/api/v1/pending").await.1.parse().unwrap();
    for pod in list(&pending["pods"]) {
        let explained =
            get(&format!("/api/v1/pending/{}/{}", text(&pod["namespace"]), text(&pod["name"])))
                .await;
        fields("api pending/POD ", &explained.1.parse().unwrap(), &mut found);
    }
    let verbs = ["/filter", "/prioritize", "/bind", "/preempt", "/cardless/prioritize"]
        .map(|it| ("POST", &listen, it));
    for (method, address, path) in ["/", "/healthz", "/readyz", "/metrics"]
        .map(|it| ("GET", &admin, it))
        .into_iter()
        .chain(verbs)
    {
        found.insert(format!(
            "route {method} {path} {}",
            send(method, format!("http://{address}{path}")).await.0
        ));
    }
    for line in get("/metrics").await.1.lines().filter(|line| !line.starts_with("# HELP")) {
        let series = line.strip_prefix("# ").unwrap_or_else(|| line.split(' ').next().unwrap());
        // Label values are data, and may have spaces.
        let labels: String = line.split('"').step_by(2).collect();
        found.insert(format!(
            "metric {}",
            labels.split_once("} ").map_or(series, |(labels, _)| labels)
        ));
    }
    found
}

#[tokio::test]
async fn the_released_flags_routes_fields_and_series_are_all_still_there() {
    let mut pinned: BTreeSet<String> =
        std::fs::read_to_string(repository(FILE)).unwrap().lines().map(Into::into).collect();
    if let Ok(released) = std::env::var("RELEASED_BIN") {
        pinned.extend(surface(&released).await);
        std::fs::write(
            repository(FILE),
            pinned.iter().map(|line| format!("{line}\n")).collect::<String>(),
        )
        .unwrap();
    }
    assert!(pinned.len() > 400, "{FILE} has lost lines");
    let offered = surface(PROGRAM).await;
    assert_eq!(pinned.difference(&offered).collect::<Vec<_>>(), [""; 0]);
}
