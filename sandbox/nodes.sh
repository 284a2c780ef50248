#!/usr/bin/env bash
# Usage: nodes.sh DIR add|remove|kill|freeze|thaw|cut|heal NAME
# More nodes for the sandbox in DIR, and their faults. Each is nested in the first node's namespaces, and ends with it.
# All see the same volumes, as on network storage. $TAINTS keeps pods off a new one.
set -euo pipefail
umask 022
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=sandbox/paths.sh
source "$HERE/paths.sh"
DIR=$(realpath -m "$1") VERB=${2:-} NAME=${3:-}
NODE_DIR=$DIR/nodes/$NAME
export CACHE KUBECONFIG=$DIR/kubeconfig

# The first process in the namespaces of the node whose folder this is.
first_process() { pgrep --parent "$(pgrep --parent "$(cat "$1/supervisor.pid")" --exact unshare)"; }
inside() { nsenter --target "${PROCESS:?}" "$@"; }

# No image is loaded until this script ends. See load in cluster.sh.
lock_nodes() { exec 6>"$DIR/nodes.lock" && flock 6; }

add() {
  local number=1 first
  ((${#NODE_DIR} < 85)) || fail "$NODE_DIR is too long a path for a Unix socket. Choose a shorter name."
  mkdir -p "$NODE_DIR"
  lock_nodes
  if ! is_running "$NODE_DIR"; then
    while grep -qsx $number "$DIR"/nodes/*/number; do ((++number)); done
    [[ -s $NODE_DIR/number ]] || echo $number >"$NODE_DIR/number"
    rm -f "$NODE_DIR"/{ready,frozen}
    first=$(first_process "$DIR")
    exec 7>"$NODE_DIR/running" && flock 7
    setsid nsenter --target "$first" --net --pid unshare --net --mount --pid --uts --fork --kill-child --mount-proc \
      "$HERE/node.sh" "$DIR" "$NAME" "$(cat "$NODE_DIR/number")" \
      5<"/proc/$first/ns/net" </dev/null >"$NODE_DIR/cluster.log" 2>&1 6>&- &
    echo $! >"$NODE_DIR/supervisor.pid"
    exec 7>&-
  fi
  await_start "$NODE_DIR" "Node $NAME"
}

power_off() {
  lock_nodes
  kill -KILL "$PROCESS"
  flock "$NODE_DIR/running" true
}

# Packets vanish, and nobody is told.
cut() {
  inside --net nft -f - <<END
table inet cut {
  chain inwards { type filter hook prerouting priority -500; iifname uplink drop; }
  chain outwards { type filter hook postrouting priority 500; oifname uplink drop; }
}
END
}

heal() { inside --net nft 'add table inet cut; delete table inet cut'; }

# In the node's own process namespace, -1 is that node's processes and no others.
signal_all() { inside --pid bash -c "kill -$1 -1"; }

freeze() {
  lock_nodes
  touch "$NODE_DIR/frozen"
  signal_all STOP
  cut
}

thaw() {
  heal
  signal_all CONT
  rm -f "$NODE_DIR/frozen"
}

remove() {
  if [[ ${PROCESS:-} ]]; then
    ! kubectl wait --for=condition=Ready "node/$NAME" --timeout=0 >/dev/null 2>&1 || [[ -e $NODE_DIR/frozen ]] ||
      kubectl drain "$NAME" --delete-emptydir-data --force --timeout=180s >&2 ||
      fail "Node $NAME could not be drained. To remove it anyway, kill it first."
    power_off
  fi
  kubectl delete node "$NAME" --ignore-not-found >&2
  lock_nodes
  rm -rf "$NODE_DIR"
}

[[ $VERB =~ ^(add|remove|kill|freeze|thaw|cut|heal)$ && $# == 3 ]] || fail "Usage: ./dev node add|remove|kill|freeze|thaw|cut|heal NAME"
[[ $NAME =~ ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$ ]] || fail "\"$NAME\" is not a node's name: lowercase letters, digits and hyphens."
[[ $NAME != node ]] || fail "\"node\" is the first node, which runs the control plane. Add another, and use that."
is_running || fail "The sandbox is not running. Start it with ./dev up."
[[ $VERB == add || -d $NODE_DIR ]] || fail "The sandbox has no node $NAME. Add it with ./dev node add $NAME."
PROCESS=
! is_running "$NODE_DIR" || PROCESS=$(first_process "$NODE_DIR")
[[ $VERB =~ add|remove || $PROCESS ]] || fail "Node $NAME is off. Start it again with ./dev node add $NAME."
case $VERB in
  kill) power_off ;;
  *) "$VERB" ;;
esac
