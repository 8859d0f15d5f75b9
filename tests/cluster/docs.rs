//! Every command in the docs is run, or else parsed by its own program; and what they name exists.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::harness::*;

fn files_in(directory: &str, extension: &str) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> =
        fs::read_dir(repository(directory)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|own| own == extension));
    files.sort();
    files
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = files_in("", "md").into_iter().chain(files_in("docs", "md"));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

/// The first group of each match, in all pages.
fn found(pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let matches: Vec<String> = pages()
        .iter()
        .flat_map(|(_, page)| {
            pattern.captures_iter(page).map(|groups| groups[1].to_owned()).collect::<Vec<_>>()
        })
        .collect();
    assert!(!matches.is_empty(), "{pattern}");
    matches
}

/// A shell in a copy of the checkout, with the real programs and a cluster.
struct Shell {
    directory: PathBuf,
    kubeconfig: PathBuf,
}

impl Shell {
    fn new(bed: &Testbed, helm: &Path) -> Self {
        let directory = bed.plane.path().join("checkout");
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(directory.join("bin")).unwrap();
        let programs = [
            PROGRAM.into(),
            env!("CARGO_BIN_EXE_kubectl-toposched").into(),
            helm.into(),
            binaries::program("kubectl"),
            binaries::program("kube-scheduler"),
        ];
        for program in programs {
            symlink(&program, directory.join("bin").join(program.file_name().unwrap())).unwrap();
        }
        for part in ["examples", "deploy", "Dockerfile"] {
            symlink(repository(part), directory.join(part)).unwrap();
        }
        let stand_ins = [
            ("bin/nvidia-smi", r"printf '\tGPU0\tGPU1\nGPU0\tX\tNV4\nGPU1\tNV4\tX\n'"),
            ("cluster02.csv", "job_id,submission_time,duration,num_gpu\nj,0,60,16"),
            ("openb_node_list_gpu_node.csv", "sn,cpu_milli,memory_mib,gpu,model\nn,9000,9000,4,T4"),
            (
                "openb_pod_list_default.csv",
                "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,500",
            ),
        ];
        for (file, text) in stand_ins {
            fs::write(directory.join(file), text).unwrap();
            fs::set_permissions(directory.join(file), fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self { directory, kubeconfig: bed.plane.kubeconfig_of("admin") }
    }

    fn run(&self, line: &str) {
        let mut bash = Command::new("/bin/bash");
        bash.env_clear().env("HOME", &self.directory).env("KUBECONFIG", &self.kubeconfig);
        bash.env("PATH", format!("{}/bin:/usr/bin:/bin", self.directory.display()));
        let output =
            run(bash.current_dir(&self.directory).args(["-o", "pipefail", "-c", line]), "");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }

    async fn follow(&self, line: &str) {
        let line =
            line.split(" #").next().unwrap().trim().replace("cargo run --release --", "toposched");
        let line = line
            .replace("--kubeconfig FILE", &format!("--kubeconfig {}", self.kubeconfig.display()));
        let words: Vec<&str> =
            line.split_whitespace().skip_while(|word| word.contains('=')).collect();
        match words[..] {
            ["toposched", "demo" | "serve", ..] => {
                drop(Extender::start(&self.directory, &words[1..]).await)
            }
            ["cargo", ..] => parse_cargo(&words[1..]),
            ["docker", ..] => self.run(&format!("test -f Dockerfile && bash -n -c '{line}'")),
            // CI runs the one, and the tests of `install` the others.
            ["deploy/image.sh"] => self.run(&format!("test -x {line}")),
            ["skopeo", ..] => {
                self.run(&format!("grep -q '{}' deploy/image.sh", words[..2].join(" ")))
            }
            ["helm", "uninstall", ..] | ["kubectl", _, _, "scale" | "rollout", ..] => {
                self.run(&format!("{line} --help"))
            }
            ["helm", "install", ..] => self.run(&format!("{line} --dry-run=client")),
            ["helm", "upgrade", ..] => self.run(&format!("{line} --install --dry-run=client")),
            ["kube-scheduler", ..] => self
                .run(&format!("{line} --master=http://127.0.0.1:1 --write-config-to=parsed.yaml")),
            ["kubectl", "apply", "-f", "examples/gang.yaml" | "examples/one-card.yaml"] => {
                self.run(&line)
            }
            ["kubectl", "apply" | "delete", ..] => self.run(&format!("{line} --dry-run=server")),
            ["kubectl", _, _, "port-forward", ..] => self.run(&format!("{line} --help")),
            _ => self.run(&line),
        }
    }
}

/// Running it would build for minutes, or run this test again.
fn parse_cargo(args: &[&str]) {
    let own: Vec<&str> = args.iter().copied().take_while(|&word| word != "--").collect();
    assert!(
        run(Command::new(env!("CARGO")).args(&own).arg("--help"), "").status.success(),
        "cargo {args:?}"
    );
    match args {
        ["test", filter] => {
            let listed =
                run(Command::new(std::env::current_exe().unwrap()).args(["--list", filter]), "")
                    .stdout;
            assert!(
                String::from_utf8(listed).unwrap().contains(": test"),
                "no test matches {filter}"
            );
        }
        ["bench", "--bench", "load", "--", scenario, ..] => {
            assert!(
                fs::read_to_string(repository("benches/load/main.rs"))
                    .unwrap()
                    .to_lowercase()
                    .contains(&format!("    {scenario}")),
                "{scenario}"
            );
        }
        ["bench", "--bench", name] => {
            assert!(repository(&format!("benches/{name}.rs")).exists(), "{name}")
        }
        _ => {}
    }
}

#[tokio::test]
async fn every_command_and_example_works_on_a_cluster() {
    let helm = binaries::helm();
    let bed = testbed!([dgx_1("gpu-01")]);
    let shell = Shell::new(&bed, &helm);
    shell.run("kubectl apply -f examples/pods.yaml");
    shell.run("kubectl -n toposched create secret generic toposched-volcano --from-literal=volcano-scheduler.conf=tiers");
    assert_eq!(
        found(r"(?m)^ *```(\w+)").into_iter().collect::<BTreeSet<_>>(),
        // The tests of vendors run the YAML blocks.
        ["console", "sh", "yaml"].map(String::from).into()
    );
    assert_eq!(found("(?m)^ *```(yaml)").len(), 3);
    for block in found(r"(?s)```sh\n(.*?)```") {
        for line in block.replace("\\\n", "").lines().filter(|line| !line.trim().is_empty()) {
            shell.follow(line).await;
        }
    }
    for line in found(r"`(toposched [a-z][^`]*)`") {
        shell.run(&format!("{line} --help"));
    }
    for line in found(r"`cargo ([^`]+)`") {
        parse_cargo(&line.split(' ').collect::<Vec<_>>());
    }
    for settings in found(r"`(--set [^`]+)`") {
        shell.run(&format!("helm template toposched deploy {settings}"));
    }

    shell.run("kubectl delete -f examples/pods.yaml -f examples/one-card.yaml && kubectl -n toposched delete secret toposched-volcano");
    shell.run("kubectl delete --cascade=background -f examples/gang.yaml");
    shell.run("kubectl -n toposched delete configmap toposched-topology");
    let nodes =
        fleet::nodes().into_iter().chain([dgx_1("a"), dgx_1("b"), bare_node("c", json!({}))]);
    let of_driver = [
        ("DeviceClass", dra::class(dra::DRIVER)),
        ("ResourceSlice", dra::resource_slice("c", dra::DRIVER, 8)),
    ];
    let of_driver =
        of_driver.map(|(kind, it)| it.and("kind", kind).and("apiVersion", "resource.k8s.io/v1"));
    let mixed = dump(nodes, [], of_driver).to_string();
    for file in files_in("examples", "yaml").into_iter().chain(files_in("examples/volcano", "yaml"))
    {
        let (path, kind) =
            (file.to_str().unwrap(), read_yaml(file.to_str().unwrap())[0]["apiVersion"].take());
        match file.file_stem().unwrap().to_str().unwrap() {
            "cluster" => shell.run(&format!("toposched status --snapshot {path}")),
            own @ ("policy" | "topology") => shell.run(&format!("toposched {own} check {path}")),
            _ => {
                for explained in
                    list(&toposched_json(&["explain", "--snapshot=-", "-f", path], &mixed))
                {
                    // The fleet has no racks for the gang.
                    assert!(
                        explained["verdict"] == "fits"
                            || explained["refusals"].to_string().contains("NoSuchLevel"),
                        "{explained}"
                    );
                }
                if kind != "batch.volcano.sh/v1alpha1" {
                    shell.run(&format!("kubectl apply --dry-run=server -f {path}"));
                }
            }
        }
    }
    bed.finish().await;
}

/// A line that ends in `...` stands for any that begins so.
#[test]
fn every_transcript_is_what_the_command_prints() {
    for block in found(r"(?s)```console\n\$ toposched (.*?)```") {
        let (command, shown) = block.split_once('\n').unwrap();
        let printed = String::from_utf8(
            run(Command::new(PROGRAM).env_clear().args(command.split(' ')), "").stdout,
        )
        .unwrap();
        let is_same = |(shown, printed): (&str, &str)| {
            shown.strip_suffix("...").map_or(shown == printed, |start| printed.starts_with(start))
        };
        assert!(
            shown.lines().count() == printed.lines().count()
                && shown.lines().zip(printed.lines()).all(is_same),
            "{command} prints:\n{printed}"
        );
    }
}

#[test]
fn every_flag_that_is_named_exists() {
    let commands = ["serve", "demo", "simulate", "explain", "topology import"];
    let help: String = commands
        .map(|command| {
            toposched(&command.split(' ').chain(["--help"]).collect::<Vec<_>>(), "").unwrap()
        })
        .concat();
    let of_others = [
        "--set",
        "--reuse-values",
        "--node-label-selector",
        "--percentage-nodes-to-find",
        "--disable-default-scheduler-config",
        "--extender",
        "--spread",
        "--feature-gates",
    ];
    for flag in found(r"`(--[a-z-]+)") {
        assert!(help.contains(&flag) || of_others.contains(&&*flag), "{flag}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap();
    for (file, page) in pages() {
        for (_, [path, anchor]) in link.captures_iter(&page).map(|groups| groups.extract()) {
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let is_it = |line: &str| {
                line.starts_with('#')
                    && line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-")
                        == anchor
            };
            assert!(
                target.exists()
                    && (anchor.is_empty()
                        || fs::read_to_string(&target).unwrap().lines().any(is_it)),
                "{}: {path}#{anchor}",
                file.display()
            );
        }
    }
}

#[tokio::test]
async fn the_api_has_each_documented_route_and_field() {
    let directory = tempfile::tempdir().unwrap();
    let demo = Extender::start(directory.path(), &["demo"]).await;
    eventually("the demo's report", async || demo.process.log().contains("Ctrl-C")).await;
    let mut answers = toposched(
        &["explain", "-f", "examples/pods.yaml", "--snapshot=examples/cluster.yaml", "-ojson"],
        "",
    )
    .unwrap();
    for route in documented("docs/page.md", "Routes") {
        let name = if route.contains("/jobs/") {
            "default/llm"
        } else if route.contains("/pods/") {
            "default/llm-0"
        } else {
            "default/pretrain-2"
        };
        let path = route.replace("{namespace}/{name}", name).replace("{name}", "hgx-2");
        answers += &demo.api(path.strip_prefix("/api/v1/").unwrap()).await.to_string();
        let write = axum::http::Request::post(format!("{}{path}", demo.admin_url)).body("".into());
        assert_eq!(http(write.unwrap()).await.0, 405);
    }
    let page = fs::read_to_string(repository("docs/page.md")).unwrap();
    let rows = page.split_once("## Routes").unwrap().1.lines().filter(|line| line.starts_with('|'));
    for field in rows
        .flat_map(|row| row.split('`').skip(1).step_by(2))
        .filter(|field| !field.starts_with('/'))
    {
        assert!(answers.contains(&format!("\"{field}\":")), "{field}");
    }
}
