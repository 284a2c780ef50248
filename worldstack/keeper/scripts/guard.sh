# shellcheck shell=busybox
# The boot guard: a shard container's command. Usage: guard.sh ENTRYPOINT...
#
# World Engine v0.16 saves an empty world over the real one whenever a boot fails, and then starts from that. So before
# each start, restarts included, this keeps a copy of a good world or puts the last one back. It is also the one place
# where a world is restored or reset, since here, and only here, the world is certain to have no writer.

trap 'exit 1' TERM INT
# shellcheck source=worldstack/keeper/scripts/store.sh
. /worldstack/scripts/store.sh

INSTANCE=$CARDINAL_SHARD_ID
IMAGE=${WORLDSTACK_IMAGE:-}
# Another writer may have changed a seeded image, and not the variable.
! grep -qsxF "$INSTANCE" /worldstack/scripts/seeded || IMAGE=
LIVE=$(live_bucket "$INSTANCE")
WANTED=$SCRATCH/wanted
NO_ROOM="cannot keep a copy of $INSTANCE, so it will not start. If $KEEP is full, give it more room"

# Make $WANTED the world. The arguments are the entrypoint.
install() {
  if ! insist 10 object info "$LIVE"; then
    # Only the engine knows its bucket's configuration. It makes the bucket first, and without auth it opens no port.
    CARDINAL_AUTH_MODE=ARGUS CARDINAL_ARGUS_AUTH_URL=http://127.0.0.1:1 CARDINAL_ARGUS_AUTH_GAME_ID=none \
      timeout -s KILL 15 "$@" >/dev/null 2>&1 || true
  fi
  put "$LIVE" snapshot "$WANTED" || die "cannot write $LIVE: $reply"
  look_at "$INSTANCE"
  cmp -s "$WORLD" "$WANTED" || die "$LIVE does not hold what was just written to it"
}

# A save that times out or is killed leaves its chunks for ever, until NATS has no room for the next. Each save's chunks
# have a subject of their own. While a world runs, a failed save cannot be told from one that is under way.
sweep() {
  local subjects current subject
  ask 10 stream subjects "OBJ_$LIVE" "\$O.$LIVE.C.>" --json || return 0
  subjects=$(echo "$reply" | awk -F'"' 'NF > 1 { print $2 }')
  [ "$(echo "$subjects" | wc -l)" -gt 1 ] || return 0
  ask 10 stream get "OBJ_$LIVE" --last-for "$(entry_subject "$LIVE" snapshot)" || return 0
  current=\$O.$LIVE.C.$(echo "$reply" | json_value nuid)
  echo "$subjects" | grep -xF "$current" >/dev/null || return 0
  for subject in $(echo "$subjects" | grep -vxF "$current"); do
    ask 10 stream purge "OBJ_$LIVE" --force --subject "$subject" || say "cannot remove a failed save: $reply"
  done
}

# Every step may be repeated: the request goes only when all are done.
carry_out() {
  local request=$1 kind
  shift
  kind=$(field "$request" 3)
  case $state in
    good) keep "$INSTANCE" replaced || die "$NO_ROOM: $reply" ;;
    foreign) write "$INSTANCE" replaced "$WORLD" 0 "$(date +%s)" "" "" || die "$NO_ROOM: $reply" ;;
    unreadable) [ -n "$(field "$request" 6)" ] ||
      die "cannot read $LIVE to keep it: $reply. If it is beyond repair, ask again with --discard-unreadable." ;;
  esac
  if [ "$kind" = reset ]; then
    mark "$INSTANCE" reset "$IMAGE" || die "$NO_ROOM: $reply"
    insist 10 object del "$LIVE" snapshot --force || [ $? = 1 ] || die "cannot empty $LIVE: $reply"
  else
    { get "$KEEP" "$request" "$WANTED" && read_header "$WANTED"; } || die "cannot read the world to restore: $reply"
    write "$INSTANCE" restored "$WANTED" "$tick" "$(date +%s)" "$(field "$request" 5)" "$IMAGE" || die "$NO_ROOM: $reply"
    install "$@"
  fi
  forget "$request" || die "cannot close the request: $reply"
  say "$kind $INSTANCE, as asked"
}

protect() {
  local good runner
  good=$(last_good "$INSTANCE")
  runner=$(field "$(entries "$INSTANCE" | tail -n 1)" 8)
  case $state in
    unreadable) die "cannot read $LIVE: $reply" ;;
    foreign) die "$LIVE holds something that is no snapshot. Use \`worldstack snapshot restore\` or \`reset\`." ;;
    wiped | absent)
      if [ -z "$good" ]; then
        [ -n "$(entries "$INSTANCE")" ] && [ "$runner" = "$IMAGE" ] || mark "$INSTANCE" new "$IMAGE" || die "$NO_ROOM: $reply"
        return
      fi
      say "the world of $INSTANCE was $state; putting its last checkpoint back"
      get "$KEEP" "$good" "$WANTED" || die "cannot read checkpoint $good: $reply"
      install "$@"
      ;;
  esac
  if [ "$runner" != "$IMAGE" ]; then
    keep "$INSTANCE" deploy "$IMAGE" || die "$NO_ROOM: $reply"
  elif [ "$(compare "$good")" != same ]; then
    keep "$INSTANCE" boot || die "$NO_ROOM: $reply"
  fi
}

is_listening() { grep -qs ':1F90 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; } # On port 8080.

# The engine makes its final save, closes its port, and then waits 10 s for event streams that never end, while no one can
# play. So once we have seen the port close, and only then, it gets one more second.
stop() {
  local was_listening=
  ! is_listening || was_listening=yes
  kill -TERM "$engine"
  if [ -n "$was_listening" ]; then
    while is_listening; do sleep 0.05; done
    { sleep 1 && kill -KILL "$engine"; } &
  fi
  wait "$engine" 2>/dev/null || true
  exit 0
}

list_or_create
look_at "$INSTANCE"
case $state in good | wiped) sweep ;; esac
request=$(requests "$INSTANCE" | awk -F, -v image="$IMAGE" '$4 == "" || $4 == image' | tail -n 1)
if [ -n "$request" ]; then carry_out "$request" "$@"; else protect "$@"; fi
prune "$INSTANCE" "$WORLDSTACK_KEEP"
rm -f "$WORLD" "$WANTED"
"$@" &
engine=$!
trap stop TERM INT
wait "$engine"
