#!/usr/bin/env bash
# Builds a static toposched and packs it as an OCI image, with no base image and no Docker daemon.
# Usage: deploy/image.sh [ARCHIVE [BINARY]]. With BINARY, it packs that one and builds nothing.
# It needs Linux, the C library's static archive (libc6-dev or glibc-static), and GNU tar.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
archive=${1:-toposched-image.tar}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/layer/usr/local/bin" "$work/image/blobs/sha256"

binary=${2:-}
if [ -z "$binary" ]; then
  target=${CARGO_TARGET_DIR:-$root/target}
  cargo rustc --manifest-path "$root/Cargo.toml" --target-dir "$target" --locked --release \
    --bin toposched -- -C target-feature=+crt-static -C strip=symbols
  binary=$target/release/toposched
fi
if readelf --program-headers "$binary" | grep --count INTERP >/dev/null; then
  echo "$binary is not statically linked, so it could not run in the image" >&2
  exit 1
fi
install -m 755 "$binary" "$work/layer/usr/local/bin/toposched"

case $(uname -m) in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) architecture=$(uname -m) ;;
esac
version=$(sed -n 's/^appVersion: //p' "$root/deploy/Chart.yaml")

# The same files always give the same archive.
pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --directory "$@"; }
digest() { sha256sum "$1" | cut -d' ' -f1; }
# Stores standard input as a blob of this media type, and prints the fields that refer to it.
blob() {
  cat >"$work/blob"
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' \
    "$1" "$(digest "$work/blob")" "$(wc -c <"$work/blob")"
  mv "$work/blob" "$work/image/blobs/sha256/$(digest "$work/blob")"
}

pack "$work/layer" usr >"$work/layer.tar"
layer=$(blob layer.v1.tar <"$work/layer.tar")
config=$(blob config.v1+json <<JSON
{"architecture":"$architecture","os":"linux",
 "config":{"User":"65532:65532","Env":["PATH=/usr/local/bin"],"Entrypoint":["toposched"],"Cmd":["serve"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/layer.tar")"]}}
JSON
)
manifest=$(blob manifest.v1+json <<JSON
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{$config},"layers":[{$layer}]}
JSON
)
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/image/oci-layout"
cat >"$work/image/index.json" <<JSON
{"schemaVersion":2,"manifests":[{$manifest,"annotations":{"org.opencontainers.image.ref.name":"$version"}}]}
JSON
pack "$work/image" blobs index.json oci-layout >"$archive"
echo "Wrote $archive. Push it with: skopeo copy oci-archive:$archive docker://REPOSITORY:$version"
