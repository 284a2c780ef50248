#!/usr/bin/env bash
# Usage: node.sh DIR [NAME NUMBER]
# One real Kubernetes node: the first, with the control plane, or another. It runs as PID 1 of private network, mount, pid
# and uts namespaces, so when it ends, everything that it started ends too. Started by cluster.sh or nodes.sh.
set -euo pipefail
DIR=$1 NAME=${2:-node} SUBNET=10.200.${3:-0}
NODE_DIR=$DIR${2:+/nodes/$2} NODE_IP=$SUBNET.1 FIRST_IP=10.200.0.1
NODE_TIMEOUT=${NODE_TIMEOUT:-50}
HERE=$(cd "$(dirname "$0")" && pwd)
export KUBECONFIG=$DIR/node.kubeconfig
# shellcheck source=sandbox/node-config.sh
source "$HERE/node-config.sh"

isolate() {
  hostname "$NAME"
  mount --make-rprivate /
  ip link set lo up
  # Left to itself a bridge takes the lowest address of its ports, so a pod that comes or goes cuts the others off.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip link set cni0 up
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
  # crun refuses a machine that has both versions of cgroups, so the node is shown only the first.
  ! mountpoint --quiet /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified
  mount --bind varlog /var/log
  for folder in /var/lib/kubelet /var/lib/cni; do
    mkdir -p $folder
    mount -t tmpfs tmpfs $folder
  done
  mount --make-rshared /
}

# Descriptor 5 is the first node's network, which routes between all the others.
join_network() {
  local first=/proc/self/fd/5 link=to-$SUBNET
  # The kernel may not yet have removed the link of the last node that had this number.
  nsenter --net=$first ip link delete "$link" 2>/dev/null || true
  ip link add uplink type veth peer name "$link" netns $first
  ip link set uplink up
  nsenter --net=$first ip link set "$link" up
  nsenter --net=$first ip route add "$SUBNET.0/24" via "$NODE_IP" dev "$link" onlink
  ip route add default via $FIRST_IP dev uplink onlink
}

start() { "$@" >"log/${LOG:-$1}.log" 2>&1 & }
await() { until "$@" >/dev/null 2>&1; do sleep .2; done; }
containers() { ctr --address "${SOCKET:-containerd.sock}" --connect-timeout 2s --namespace k8s.io "$@"; }

# Local volumes honour fsGroup, which the built-in hostPath provisioner does not.
# shellcheck disable=SC2329
provision_volumes() {
  while true; do # The API server ends a watch after a while.
    kubectl get pvc --all-namespaces --watch --no-headers \
      -o custom-columns=:metadata.namespace,:metadata.name,:metadata.uid,:spec.resources.requests.storage,:spec.storageClassName,:status.phase |
      while read -r namespace name uid size class phase; do
        [[ $phase != Pending || $class != standard ]] || { mkdir -p "volumes/$uid" && volume "$namespace" "$name" "$uid" "$size" | kubectl apply -f -; } || true
      done || sleep 1
  done
}

start_control_plane() {
  start etcd --data-dir etcd
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$FIRST_IP \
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
  kubectl delete nodes --field-selector 'metadata.name!=node' >/dev/null
  start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --service-account-private-key-file=sa.key --root-ca-file=tls.crt --kube-api-qps=200 --kube-api-burst=400 \
    --node-monitor-grace-period="${NODE_TIMEOUT}s"
  start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
}

start_kubelet() {
  start kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="$NODE_IP" ${TAINTS:+--register-with-taints="$TAINTS"}
  kubelet=$!
  start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --conntrack-max-per-core=0 \
    --cluster-cidr=10.200.0.0/16 --oom-score-adj=0
}

start_services() {
  start rclone serve restic "${BACKUPS:-backups}" --addr $FIRST_IP:8000 --cache-objects=false --config=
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
  await kubectl get serviceaccount default
}

run_first_node() {
  ip route add default dev cni0
  write_credentials
  write_cluster_settings
  (await containers version && "$HERE/cluster.sh" load_helpers "$DIR") &
  local loading=$!
  start_control_plane
  wait $loading
  start_kubelet
  start_services
}

run_other_node() {
  join_network
  await containers version
  local images
  mapfile -t images < <(SOCKET=$DIR/containerd.sock containers images check --quiet | grep -v ^sha256:)
  SOCKET=$DIR/containerd.sock containers images export - "${images[@]}" | containers images import - >/dev/null
  start_kubelet
}

# stop_containers SIGNAL FILTER: signal the containers that match, and give them 15 s to end.
stop_containers() {
  local id ids
  ids=$(containers containers list --quiet "labels.\"io.cri-containerd.kind\"==container,$2") || return 0
  for id in $ids; do containers tasks kill --signal "$1" "$id" 2>/dev/null || true; done
  for ((tries = 0; tries < 75; tries++)); do
    [[ $ids ]] && containers tasks list | grep RUNNING | grep -F "$ids" >/dev/null || return 0
    sleep .2
  done
}

# Shards first, on every node, while NATS can still take their final saves.
stop() {
  [[ ${kubelet:-} ]] || exit 0
  kill -KILL "$kubelet"
  local SOCKET sockets
  mapfile -t sockets < <(find . -maxdepth 3 -name containerd.sock)
  for SOCKET in "${sockets[@]}"; do stop_containers SIGTERM 'labels."io.kubernetes.container.name"==shard'; done
  for SOCKET in "${sockets[@]}"; do stop_containers SIGINT 'labels."io.kubernetes.container.name"~=nats|postgres|service'; done
  exit 0
}

trap stop TERM
cd "$NODE_DIR"
mkdir -p log varlog containerd cni volumes
isolate
write_node_settings
start containerd -c containerd.toml
if [[ $NAME == node ]]; then run_first_node; else run_other_node; fi
await kubectl wait --for=condition=Ready "node/$NAME" --timeout=5s
touch ready
# A node with a dead program would only hang whatever uses it.
wait -n || true
echo "A program of the node has ended; see $NODE_DIR/log." >&2
stop
