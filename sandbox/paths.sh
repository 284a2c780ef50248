# shellcheck shell=bash
# Where the toolchain lives, how the scripts speak, and how they know that a node runs.

CACHE=${WORLDSTACK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/worldstack}
export PATH=$CACHE/bin:$PATH

step() { printf '==> %s\n' "$*" >&2; }
fail() {
  printf '%s\n' "$@" >&2
  exit 2
}

# A node's processes hold this lock for as long as they live, so a process id is never trusted once it has gone.
is_running() { [[ -e ${1:-$DIR}/running ]] && ! flock --nonblock --shared "${1:-$DIR}/running" true; }

# await_start FOLDER WHAT
await_start() {
  for ((tenths = 0; tenths < 1800; tenths++)); do
    [[ ! -e $1/ready ]] || return 0
    is_running "$1" || break
    sleep .1
  done
  fail "$2 did not start. Each program's log is in $1/log." "$(tail "$1/cluster.log")"
}
