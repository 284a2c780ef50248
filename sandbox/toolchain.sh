# shellcheck shell=bash
# Installs what ./dev needs, into the cache. A piece counts as installed only once all of it is, so an interrupted run
# resumes, and a piece is made again when its recipe changes.

# shellcheck source=sandbox/paths.sh
source "$ROOT/sandbox/paths.sh"
# shellcheck source=sandbox/download.sh
source "$ROOT/sandbox/download.sh"

module_version() { awk -v module="$2" '$1 == module && NF > 1 { print substr($2, 2) }' "$ROOT/sandbox/go/$1/go.mod"; }

PULUMI_VERSION=3.277.0
OLDEST_PULUMI=$(sed -n 's/^OLDEST_CLI = "\(.*\)"/\1/p' "$ROOT/worldstack/automation/pulumi/runtime.py")
PROVIDER_VERSION=$(sed -n 's/.*"pulumi-kubernetes==\(.*\)".*/\1/p' "$ROOT/pyproject.toml")
NATS_VERSION=$(module_version infra github.com/nats-io/nats-server/v2)
NATS_CLI_VERSION=$(module_version infra github.com/nats-io/natscli)
COLLECTOR_VERSION=$(sed -n 's/^COLLECTOR_IMAGE = ".*:\(.*\)"/\1/p' "$ROOT/worldstack/options/otel.py")
MICROMAMBA_VERSION=2.9.0-0
case $(uname -m) in
  aarch64) ARCH=arm64 PULUMI_ARCH=arm64 CONDA_ARCH=aarch64 ;;
  *) ARCH=amd64 PULUMI_ARCH=x64 CONDA_ARCH=64 ;;
esac
# One for each checkout, since it holds an editable install.
VENV=$CACHE/venvs/$(cksum <<<"$ROOT" | cut -d' ' -f1)

# once FUNCTION STAMP MESSAGE [FILE...]: run it, unless it has finished since it or these files last changed.
once() {
  local recipe stamp=$2
  recipe=$({ declare -f "$1" && echo "$3" && cat /dev/null "${@:4}"; } | cksum)
  [[ $(cat "$stamp" 2>/dev/null) != "$recipe" ]] || return 0
  step "$3 [$((SECONDS / 60))m $((SECONDS % 60))s]"
  rm -f "$stamp"
  "$1"
  mkdir -p "$(dirname "$stamp")"
  echo "$recipe" >"$stamp"
}

install_python() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "worldstack needs Python 3.11 or later as python3."
  mkdir -p "$CACHE/bin"
  once make_venv "$VENV/installed" "Installing Python packages" "$ROOT/pyproject.toml" "$ROOT/requirements.txt"
}

require_sandbox_host() {
  if [[ $(uname -s) != Linux || $(id -u) != 0 ]] || ! command -v apt-get >/dev/null; then
    fail "The sandbox needs root on Debian or Ubuntu, since it makes its own network and mounts." \
      "Anywhere else, run the example on a cluster of your own, such as k3d or kind:" \
      "  pip install -r requirements.txt" \
      "  worldstack start local    # after pointing the local tier at it: see docs/your-game.md"
  fi
  # Postgres has the cache's path inside its image too, and every pod mounts an empty folder over /tmp.
  [[ $CACHE != /tmp/* ]] || fail "The sandbox cannot run from a cache under /tmp. Set WORLDSTACK_CACHE to another folder."
}

lock_cache() {
  exec 9>"$CACHE/install.lock"
  flock --nonblock 9 || { step "Waiting for another ./dev to finish installing" && flock 9; }
}

# What the example game needs, and no more.
install_sandbox() {
  local go=$ROOT/sandbox/go stamps=$CACHE/installed
  lock_cache
  install_system_packages
  once unpack_debian_programs "$stamps/debian" "Fetching containerd and etcd"
  once unpack_haproxy "$stamps/haproxy" "Fetching HAProxy"
  once install_conda_programs "$stamps/conda" "Fetching Kubernetes, Traefik and Postgres"
  once install_crun "$stamps/crun" "Fetching crun"
  once install_keepers_python "$stamps/python" "Fetching Python for the keeper's image"
  once install_backup_programs "$stamps/backups" "Fetching restic, and rclone for its store"
  command -v go >/dev/null || once install_go "$stamps/go" "Fetching Go"
  once install_nats "$stamps/nats-server" "Installing NATS $NATS_VERSION"
  once install_collector "$stamps/collector" "Installing the collector $COLLECTOR_VERSION" "$go"/infra/{go.mod,collector/*}
  has_recent_pulumi || once install_pulumi "$stamps/pulumi" "Installing Pulumi $PULUMI_VERSION" "$go/pulumi/go.mod"
  once install_provider "$stamps/provider" "Installing Pulumi's Kubernetes provider $PROVIDER_VERSION" "$go"/provider/{go.mod,main.go}
  image_names >"$stamps/image-names"
  once pack_images "$stamps/images" "Packing the helpers' images" \
    "$stamps"/{debian,haproxy,conda,python,backups,nats-server,collector,image-names} "$ROOT"/sandbox/{images.py,postgres-entrypoint.sh}
  exec 9>&-
}

# What the tests and the benchmarks need besides.
install_test_tools() {
  local stamps=$CACHE/installed
  lock_cache
  once install_test_programs "$stamps/tests" "Fetching the tests' programs"
  once install_nats_cli "$stamps/nats-cli" "Installing the NATS CLI $NATS_CLI_VERSION"
  once install_linter "$stamps/linter" "Installing kube-linter" "$ROOT/sandbox/go/linter/go.mod"
  once pack_test_images "$stamps/test-images" "Packing the tests' images" "$stamps"/{images,nats-cli}
  exec 9>&-
}

make_venv() {
  python3 -m venv "$VENV"
  (cd "$ROOT" && "$VENV/bin/pip" install --requirement requirements.txt --editable '.[dev]') >"$VENV/pip.log" 2>&1 ||
    fail "$(tail -n 20 "$VENV/pip.log")" "The whole log is $VENV/pip.log."
}

install_system_packages() {
  local pair missing=()
  for pair in nft:nftables iptables:iptables ip:iproute2 conntrack:conntrack socat:socat openssl:openssl pgrep:procps curl:curl; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Unpacked, not installed: these packages would start services, and would displace Docker's containerd.
unpack_debian_programs() (
  mkdir -p "$CACHE/debian"
  cd "$CACHE/debian" || exit
  apt-get update -qq
  apt-get -qq -o APT::Sandbox::User=root download containerd containernetworking-plugins etcd-server busybox-static \
    docker-registry
  for package in ./*.deb; do dpkg --extract "$package" . && rm "$package"; done
  ln -sf "$PWD"/usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcd,docker-registry} "$CACHE/bin"
)

conda_create() {
  local conda
  command -v micromamba mamba conda >/dev/null || install_micromamba
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  rm -rf "${CACHE:?}/$1"
  "$conda" create --quiet --yes --prefix "$CACHE/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

install_micromamba() {
  local file=micromamba-linux-$CONDA_ARCH
  download mamba-org/micromamba-releases $MICROMAMBA_VERSION "$file" "$file.sha256" ||
    fail "The sandbox takes Kubernetes from conda-forge. Install micromamba, mamba or conda, and run this again."
  install "$DOWNLOADS/$file" "$CACHE/bin/micromamba"
}

install_conda_programs() {
  conda_create conda kubernetes-server=1.34.3 kubernetes-client=1.34.3 runc coredns traefik=3.7.1
  ln -sf "$CACHE"/conda/bin/{kube-{apiserver,controller-manager,scheduler,proxy},kubelet,kubectl,runc,coredns,traefik} "$CACHE/bin"
  conda_create postgres postgresql=18
}

# With whichever of its libraries this machine lacks.
unpack_haproxy() (
  rm -rf "$CACHE/haproxy" && mkdir -p "$CACHE/haproxy/partial"
  cd "$CACHE/haproxy" || exit
  apt-get update -qq
  apt-get -qq -o APT::Sandbox::User=root -o Dir::Cache::archives="$PWD" install --download-only --reinstall \
    --no-install-recommends haproxy >/dev/null
  for package in ./*.deb; do dpkg --extract "$package" . && rm "$package"; done
)

# It starts a container, or a command in one, on a fraction of runc's CPU.
install_crun() {
  conda_create crun crun=1.27
  ln -sf "$CACHE/crun/bin/crun" "$CACHE/bin"
}

install_keepers_python() { conda_create python python=3.13; }

install_backup_programs() {
  conda_create backups restic=0.18.1 rclone
  ln -sf "$CACHE"/backups/bin/{restic,rclone} "$CACHE/bin"
}

install_test_programs() {
  conda_create testing shellcheck seaweedfs actionlint gh
  ln -sf "$CACHE"/testing/bin/{shellcheck,weed,actionlint,gh} "$CACHE/bin"
  (cd "$CACHE/testing" && apt-get update -qq && apt-get -qq -o APT::Sandbox::User=root download prometheus)
  dpkg --extract "$CACHE"/testing/prometheus_*.deb "$CACHE/testing/debian"
  ln -sf "$CACHE"/testing/debian/usr/bin/{prometheus,promtool} "$CACHE/bin"
}

install_linter() { go_build linter "$CACHE/bin/kube-linter" golang.stackrox.io/kube-linter/cmd/kube-linter; }

install_baselines() {
  conda_create baselines kubernetes-helm=4.2 wrk
  ln -sf "$CACHE"/baselines/bin/{helm,wrk} "$CACHE/bin"
}

install_go() {
  conda_create go go-nocgo=1.26
  ln -sf "$CACHE"/go/bin/{go,gofmt} "$CACHE/bin"
}

# go_build MODULE OUTPUT PACKAGE [LINKER FLAG]
go_build() {
  local compiled=0
  step "Building $(basename "$2") from source, which can take 10 minutes"
  # The linker would drop the debugging information, and the compiler has memory to spare. Both save compile time alone.
  CGO_ENABLED=0 GOGC=400 go build -C "$ROOT/sandbox/go/$1" -v -buildvcs=false -gcflags=all=-dwarf=false \
    -ldflags "-s -w ${4:-}" -o "$2" "$3" 2>&1 |
    while read -r line; do
      case $line in
        "go: downloading"*) ;;
        *" "*) echo "$line" ;;
        *) ((++compiled % 200)) || echo "    $compiled packages compiled" ;;
      esac
    done >&2
}

install_nats() {
  local server=nats-server-v$NATS_VERSION-linux-$ARCH
  if download nats-io/nats-server "v$NATS_VERSION" "$server.tar.gz" SHA256SUMS; then
    install "$DOWNLOADS/$server/nats-server" "$CACHE/bin"
  else
    go_build infra "$CACHE/bin/nats-server" github.com/nats-io/nats-server/v2
  fi
}

install_nats_cli() {
  local cli=nats-$NATS_CLI_VERSION-linux-$ARCH
  if download nats-io/natscli "v$NATS_CLI_VERSION" "$cli.zip" SHA256SUMS; then
    install "$DOWNLOADS/$cli/nats" "$CACHE/bin"
  else
    go_build infra "$CACHE/bin/nats" github.com/nats-io/natscli/nats
  fi
}

install_collector() {
  local file=otelcol-k8s_${COLLECTOR_VERSION}_linux_$ARCH.tar.gz
  if download open-telemetry/opentelemetry-collector-releases "v$COLLECTOR_VERSION" "$file" "$file.sha256"; then
    install "$DOWNLOADS/otelcol-k8s" "$CACHE/bin/otelcol"
  else
    go_build infra "$CACHE/bin/otelcol" ./collector
  fi
}

has_recent_pulumi() {
  local program version
  program=$(command -v pulumi) && [[ $program != "$CACHE"/* ]] &&
    version=$(PULUMI_SKIP_UPDATE_CHECK=true "$program" version) &&
    printf '%s\n' "$OLDEST_PULUMI" "${version#v}" | sort --check=quiet --version-sort
}

install_pulumi() {
  if download pulumi/pulumi v$PULUMI_VERSION "pulumi-v$PULUMI_VERSION-linux-$PULUMI_ARCH.tar.gz" pulumi-$PULUMI_VERSION-checksums.txt; then
    install "$DOWNLOADS"/pulumi/pulumi{,-language-python,-language-python-exec} "$CACHE/bin"
    return
  fi
  # conda-forge's Python language host serves, though its CLI is too old for hooks.
  conda_create language-host pulumi-sdk-python=3.125
  install "$CACHE"/language-host/bin/pulumi-language-python{,-exec} "$CACHE/bin"
  go_build pulumi "$CACHE/bin/pulumi" github.com/pulumi/pulumi/pkg/v3/cmd/pulumi \
    "-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=$PULUMI_VERSION"
}

# As a plugin, because Pulumi warns on every run about a provider that it finds on PATH.
install_provider() {
  local program=$DOWNLOADS/pulumi-resource-kubernetes
  download pulumi/pulumi-kubernetes "v$PROVIDER_VERSION" "pulumi-resource-kubernetes-v$PROVIDER_VERSION-linux-$ARCH.tar.gz" \
    "pulumi-kubernetes_${PROVIDER_VERSION}_checksums.txt" || go_build provider "$program" .
  PULUMI_HOME=$CACHE/pulumi PULUMI_SKIP_UPDATE_CHECK=true \
    pulumi plugin install resource kubernetes "$PROVIDER_VERSION" --reinstall --file "$program"
  rm -r "$DOWNLOADS"
}

image_names() { grep -rh '^[A-Z_]*_IMAGE = ' --include='*.py' "$ROOT/worldstack/options" | sort; }

pack_images() { "$VENV/bin/python" "$ROOT/sandbox/images.py" "$CACHE" helpers; }

pack_test_images() { "$VENV/bin/python" "$ROOT/sandbox/images.py" "$CACHE" tests; }
