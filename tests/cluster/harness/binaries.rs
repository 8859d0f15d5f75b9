//! Finds or installs etcd, the Kubernetes programs, Helm and Chromium.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

const VERSION: &str = "1.34";
const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

static DIRECTORY: LazyLock<Result<PathBuf, String>> = LazyLock::new(locate);

/// `HELM_BIN`, or conda-forge's.
pub fn helm() -> PathBuf {
    let installed = || install("helm", &["kubernetes-helm"]).unwrap().join("helm");
    env::var_os("HELM_BIN").map_or_else(installed, Into::into)
}

/// Chromium and its driver, from the PATH.
pub fn browser() -> [PathBuf; 2] {
    [on_path(&["chromium", "chromium-browser", "google-chrome"]), on_path(&["chromedriver"])]
}

/// The first of these programs that is on the PATH.
pub fn on_path(names: &[&str]) -> PathBuf {
    let directories: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
    let mut paths = names.iter().flat_map(|name| directories.iter().map(move |it| it.join(name)));
    paths.find(|path| path.exists()).unwrap_or_else(|| panic!("install {}", names[0]))
}

pub fn program(name: &str) -> PathBuf {
    DIRECTORY.as_ref().unwrap().join(name)
}

fn locate() -> Result<PathBuf, String> {
    let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from) else {
        let [server, client] =
            ["server", "client"].map(|part| format!("kubernetes-{part}={VERSION}"));
        return install(&format!("kubernetes-{VERSION}"), &[&server, &client, "etcd"]);
    };
    match PROGRAMS.iter().find(|program| !assets.join(program).exists()) {
        Some(missing) => Err(format!("KUBEBUILDER_ASSETS has no {missing}")),
        None => Ok(assets),
    }
}

fn install(name: &str, packages: &[&str]) -> Result<PathBuf, String> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.unwrap_or_else(env::temp_dir).join("toposched");
    fs::create_dir_all(&cache).unwrap();
    let lock = fs::File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();

    let prefix = cache.join(name);
    let marker = prefix.join("installed");
    if !marker.exists() {
        let _ = fs::remove_dir_all(&prefix);
        let create = |installer: &str| {
            Command::new(installer)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel=conda-forge",
                    "--prefix",
                ])
                .arg(&prefix)
                .args(packages)
                .stdin(Stdio::null())
                .output()
                .ok()
        };
        let output = ["micromamba", "mamba", "conda"].into_iter().find_map(create);
        let output = output
            .ok_or("set KUBEBUILDER_ASSETS and HELM_BIN, or install micromamba, mamba or conda")?;
        if !output.status.success() {
            return Err(format!("the install failed: {}", String::from_utf8_lossy(&output.stderr)));
        }
        fs::write(marker, "").unwrap();
    }
    Ok(prefix.join("bin"))
}
