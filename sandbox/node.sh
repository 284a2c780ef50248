#!/usr/bin/env bash
# One real Kubernetes node. Runs as PID 1 of private network, mount, pid and uts namespaces, so when it ends, everything
# that it started ends too. Started by cluster.sh.
set -euo pipefail
DIR=$1
NODE_IP=10.200.0.1
HERE=$(cd "$(dirname "$0")" && pwd)
export KUBECONFIG=$DIR/node.kubeconfig
# shellcheck source=sandbox/node-config.sh
source "$HERE/node-config.sh"

isolate() {
  hostname node
  mount --make-rprivate /
  ip link set lo up
  # Left to itself a bridge takes the lowest address of its ports, so a pod that comes or goes cuts the others off.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add $NODE_IP/24 dev cni0
  ip link set cni0 up
  ip route add default dev cni0
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

  # The kubelet insists on three machine-wide kernel settings. Show it the values it wants, and leave the machine's own.
  for tree in /proc/sys/vm /proc/sys/kernel; do
    mount --bind $tree $tree
    mount -o remount,bind,ro $tree
  done
  mount -t tmpfs tmpfs /run
  for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    stand_in=/run/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
  done
  # Pods stay in the caller's cgroups and make none of their own, which would outlive the node.
  for tree in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,ro "$tree"; done
  mount --bind varlog /var/log
  for folder in /var/lib/kubelet /var/lib/cni; do
    mkdir -p $folder
    mount -t tmpfs tmpfs $folder
  done
  mount --make-rshared /
}

start() { "$@" >"log/${LOG:-$1}.log" 2>&1 & }
await() { until "$@" >/dev/null 2>&1; do sleep .2; done; }
containers() { ctr --address containerd.sock --namespace k8s.io "$@"; }

# Local volumes honour fsGroup, which the built-in hostPath provisioner does not.
# shellcheck disable=SC2329
provision_volumes() {
  while true; do # The API server ends a watch after a while.
    kubectl get pvc --all-namespaces --watch --no-headers \
      -o custom-columns=:metadata.namespace,:metadata.name,:metadata.uid,:spec.resources.requests.storage,:status.phase |
      while read -r namespace name uid size phase; do
        [[ $phase != Pending ]] || { mkdir -p "volumes/$uid" && volume "$namespace" "$name" "$uid" "$size" | kubectl apply -f -; } || true
      done || sleep 1
  done
}

start_control_plane() {
  start etcd --data-dir etcd
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_IP \
    --service-cluster-ip-range=10.201.0.0/16 --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --enable-priority-and-fairness=false \
    --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=client.crt --kubelet-client-key=client.key \
    --service-account-key-file=sa.key --service-account-signing-key-file=sa.key \
    --service-account-issuer=https://kubernetes.default.svc \
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
  await kubectl get --raw /readyz
  { [[ ${CRDS:-} ]] || open_crds; cluster_objects; } |
    kubectl apply --server-side --force-conflicts ${CRDS:+-f "$CRDS"} -f - >/dev/null
  # Nothing runs after a restart, whatever the pods' last status says.
  kubectl delete pods --all --all-namespaces --force --grace-period=0 --wait=false >/dev/null 2>&1
  start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --service-account-private-key-file=sa.key --root-ca-file=tls.crt --kube-api-qps=200 --kube-api-burst=400
  start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
}

start_node() {
  start kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip=$NODE_IP
  kubelet=$!
  start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --conntrack-max-per-core=0 \
    --cluster-cidr=10.200.0.0/24 --oom-score-adj=0
  start coredns -conf Corefile
  start traefik --entrypoints.web.address=127.0.0.1:80 --entrypoints.tls.address=127.0.0.1:443 \
    --global.checknewversion=false --providers.providersThrottleDuration="${ROUTER_THROTTLE:-100ms}" \
    --providers.file.filename=traefik-tls.yaml \
    --providers.kubernetescrd --providers.kubernetesgateway \
    --providers.kubernetesingress.allowEmptyServices --providers.kubernetesingress.strictPrefixMatching \
    --providers.kubernetesingress.ingressendpoint.ip=127.0.0.1
  start provision_volumes
  for pair in api:6443 web:80 tls:443; do
    LOG=${pair%:*}-socket start socat "UNIX-LISTEN:${pair%:*}.sock,fork,unlink-early" "TCP:127.0.0.1:${pair#*:},nodelay"
  done
  await kubectl wait --for=condition=Ready node/node --timeout=5s
  await kubectl get serviceaccount default
}

# stop_containers SIGNAL FILTER: signal the containers that match, and give them 15 s to end.
stop_containers() {
  local id ids
  ids=$(containers containers list --quiet "labels.\"io.cri-containerd.kind\"==container,$2")
  for id in $ids; do containers tasks kill --signal "$1" "$id" 2>/dev/null || true; done
  for ((tries = 0; tries < 75; tries++)); do
    [[ $ids ]] && containers tasks list | grep RUNNING | grep -F "$ids" >/dev/null || return 0
    sleep .2
  done
}

# Shards first, while NATS can still take their final saves.
stop() {
  [[ ${kubelet:-} ]] || exit 0
  kill -KILL "$kubelet"
  stop_containers SIGTERM 'labels."io.kubernetes.container.name"==shard'
  stop_containers SIGINT 'labels."io.kubernetes.container.name"~=nats|postgres|service'
  exit 0
}

trap stop TERM
cd "$DIR"
mkdir -p log varlog containerd cni volumes
isolate
write_credentials
write_settings
start containerd -c containerd.toml
(await containers version && "$HERE/cluster.sh" load_helpers "$DIR") &
loading=$!
start_control_plane
wait $loading
start_node
touch ready
# A node with a dead program would only hang whatever uses it.
wait -n || true
echo "A program of the node has ended; see $DIR/log." >&2
stop
