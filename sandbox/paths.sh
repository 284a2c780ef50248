# shellcheck shell=bash
# Where the toolchain lives, and how the scripts speak.

CACHE=${WORLDSTACK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/worldstack}
export PATH=$CACHE/bin:$PATH

step() { printf '==> %s\n' "$*" >&2; }
fail() {
  printf '%s\n' "$@" >&2
  exit 2
}
