# shellcheck shell=bash
# Installs what ./dev needs, into the cache. A piece counts as installed only once all of it is, so an interrupted run
# resumes, and a piece is made again when its recipe changes.

# shellcheck source=sandbox/paths.sh
source "$ROOT/sandbox/paths.sh"

PULUMI_VERSION=3.277.0
OLDEST_PULUMI=3.238.0
PROVIDER_VERSION=$(sed -n 's/.*"pulumi-kubernetes==\(.*\)".*/\1/p' "$ROOT/pyproject.toml")
# One for each checkout, since it holds an editable install.
VENV=$CACHE/venvs/$(cksum <<<"$ROOT" | cut -d' ' -f1)

# once FUNCTION STAMP MESSAGE [FILE...]: run it, unless it has finished since it or these files last changed.
once() {
  local recipe stamp=$2
  recipe=$({ declare -f "$1" && echo "$3" && cat /dev/null "${@:4}"; } | cksum)
  [[ $(cat "$stamp" 2>/dev/null) != "$recipe" ]] || return 0
  step "$3"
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
}

install_sandbox() {
  local go=$ROOT/sandbox/go stamps=$CACHE/installed
  exec 9>"$CACHE/install.lock"
  flock --nonblock 9 || { step "Waiting for another ./dev to finish installing" && flock 9; }
  install_system_packages
  once unpack_debian_programs "$stamps/debian" "Fetching containerd and etcd"
  once install_conda_programs "$stamps/conda" "Fetching Kubernetes, Traefik and Postgres"
  command -v go >/dev/null || once install_go "$stamps/go" "Fetching Go"
  once build_servers "$stamps/servers" "Building NATS and the collector (about 3 minutes)" "$go"/infra/{go.mod,collector/*}
  has_recent_pulumi || once build_pulumi "$stamps/pulumi" "Building Pulumi $PULUMI_VERSION (about 5 minutes)" "$go/pulumi/go.mod"
  once build_provider "$stamps/provider" "Building Pulumi's Kubernetes provider $PROVIDER_VERSION (about 10 minutes)" "$go"/provider/{go.mod,main.go}
  image_names >"$stamps/image-names"
  once pack_images "$stamps/images" "Packing the helpers' images" \
    "$stamps"/{debian,conda,servers,image-names} "$ROOT"/sandbox/{images.py,postgres-entrypoint.sh}
  exec 9>&-
}

make_venv() {
  python3 -m venv "$VENV"
  (cd "$ROOT" && "$VENV/bin/pip" install --quiet --requirement requirements.txt --editable '.[dev]')
}

install_system_packages() {
  local pair missing=()
  for pair in nft:nftables iptables:iptables ip:iproute2 conntrack:conntrack socat:socat openssl:openssl pgrep:procps; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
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
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  [[ $conda ]] || fail "The sandbox takes Kubernetes from conda-forge. Install micromamba, mamba or conda, and run this again."
  rm -rf "${CACHE:?}/$1"
  "$conda" create --quiet --yes --prefix "$CACHE/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

install_conda_programs() {
  conda_create conda kubernetes-server=1.34.3 kubernetes-client=1.34.3 runc coredns traefik=3.7.1 shellcheck \
    pulumi-sdk-python=3.125 seaweedfs actionlint
  ln -sf "$CACHE"/conda/bin/{kube-{apiserver,controller-manager,scheduler,proxy},kubelet,kubectl,runc,coredns,traefik,shellcheck,weed,actionlint} \
    "$CACHE/bin"
  conda_create postgres postgresql=18
}

install_helm() {
  conda_create helm kubernetes-helm=4.2
  ln -sf "$CACHE/helm/bin/helm" "$CACHE/bin"
}

install_go() {
  conda_create go go-nocgo=1.26
  ln -sf "$CACHE"/go/bin/{go,gofmt} "$CACHE/bin"
}

# go_build MODULE OUTPUT PACKAGE [LINKER FLAG]
go_build() {
  CGO_ENABLED=0 go build -C "$ROOT/sandbox/go/$1" -buildvcs=false -ldflags "-s -w ${4:-}" -o "$2" "$3" 2>&1 |
    sed '/^go: downloading/d' >&2
}

build_servers() {
  go_build infra "$CACHE/bin/nats-server" github.com/nats-io/nats-server/v2
  go_build infra "$CACHE/bin/nats" github.com/nats-io/natscli/nats
  go_build infra "$CACHE/bin/otelcol" ./collector
}

has_recent_pulumi() {
  local program version
  program=$(command -v pulumi) && [[ $program != "$CACHE"/* ]] &&
    version=$(PULUMI_SKIP_UPDATE_CHECK=true "$program" version) &&
    printf '%s\n' "$OLDEST_PULUMI" "${version#v}" | sort --check=quiet --version-sort
}

build_pulumi() {
  # conda-forge's Python language host serves, though its CLI is too old for hooks.
  cp "$CACHE"/conda/bin/pulumi-language-python{,-exec} "$CACHE/bin"
  go_build pulumi "$CACHE/bin/pulumi" github.com/pulumi/pulumi/pkg/v3/cmd/pulumi \
    "-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=$PULUMI_VERSION"
}

# Installed as a plugin, because Pulumi warns on every run about a provider that it finds on PATH.
build_provider() {
  local built=$CACHE/pulumi-resource-kubernetes
  go_build provider "$built" .
  PULUMI_HOME=$CACHE/pulumi PULUMI_SKIP_UPDATE_CHECK=true \
    pulumi plugin install resource kubernetes "$PROVIDER_VERSION" --reinstall --file "$built"
  rm "$built"
}

image_names() { grep -rh '^[A-Z_]*_IMAGE = ' --include='*.py' "$ROOT/worldstack/k8s" | sort; }

pack_images() { "$VENV/bin/python" "$ROOT/sandbox/images.py" "$CACHE"; }
