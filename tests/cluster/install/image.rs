//! The image that `deploy/image.sh` has written to `IMAGE_ARCHIVE`, run as a container runtime would.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::harness::control_plane::ControlPlane;
use crate::harness::kubelet::Kubelet;
use crate::harness::*;

fn unpack(archive: &Path, into: &Path) {
    fs::create_dir_all(into).unwrap();
    assert!(
        Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(into).status().unwrap().success()
    );
}

/// Unpacks the layers into `root`, checks every digest, and returns the configuration.
fn pull(layout: &Path, root: &Path) -> Value {
    unpack(std::env::var_os("IMAGE_ARCHIVE").unwrap().as_ref(), layout);
    let blob = |descriptor: &Value| {
        let digest = text(&descriptor["digest"]);
        let path = layout.join("blobs").join(digest.replace(':', "/"));
        let sum = run(Command::new("sha256sum").arg(&path), "").stdout;
        assert_eq!(
            (&sum[..64], &descriptor["size"]),
            (&digest.as_bytes()[7..], &json!(path.metadata().unwrap().len()))
        );
        path
    };
    let read = |path: &Path| fs::read_to_string(path).unwrap().parse::<Value>().unwrap();
    let manifest = read(&blob(&read(&layout.join("index.json"))["manifests"][0]));
    list(&manifest["layers"]).iter().for_each(|layer| unpack(&blob(layer), root));
    read(&blob(&manifest["config"]))["config"].take()
}

#[test_with::env(IMAGE_ARCHIVE)]
#[tokio::test]
async fn the_image_runs_as_its_user_with_nothing_else_and_places_a_pod() {
    let plane = ControlPlane::lease().await;
    let (api, root) = (plane.api().await, plane.path().join("container"));
    let config = pull(&plane.path().join("image"), &root);
    let account = root.join("var/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&account).unwrap();
    fs::write(account.join("token"), &plane.extender_token).unwrap();
    fs::write(account.join("namespace"), "toposched").unwrap();
    fs::copy(plane.path().join("certs/apiserver.crt"), account.join("ca.crt")).unwrap();

    let (user, root_path) = (text(&config["User"]), root.display());
    let (uid, gid) = user.split_once(':').unwrap();
    assert_ne!(uid, "0");
    let confine = match root.metadata().unwrap().uid() {
        0 => format!("/usr/sbin/chroot --userspec={user} {root_path}"),
        _ => format!("/usr/bin/unshare --map-user={uid} --map-group={gid} --root={root_path}"),
    };
    let words = |key: &str| Vec::from_iter(list(&config[key]).iter().map(text)).join(" ");
    let [listen, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let line = format!(
        "{} KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={} {confine} {} {} --listen={listen} --admin-listen={admin}",
        words("Env"),
        plane.port,
        words("Entrypoint"),
        words("Cmd")
    );
    api.create(NODES, &node("oak", 2, 8000)).await;
    let container = Process::spawn(plane.path(), "/usr/bin/env", line.split(' '));
    eventually("the container to be ready", async || container.log().contains("ready")).await;
    let (scheduler, kubelet) =
        (plane.start_scheduler(&format!("http://{listen}"), |_| ()), Kubelet::start(api.clone()));
    api.create(PODS, &pod("ant", slice(3000))).await;
    eventually("the pod to run", async || api.pod("ant").await["status"]["phase"] == "Running")
        .await;
    assert_eq!(checker::check(&api, &kubelet.mounts()).await.len(), 1);
    drop((container, scheduler, kubelet));
    plane.give_back().await;
}
