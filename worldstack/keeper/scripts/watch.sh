# shellcheck shell=busybox
# The CronJob: a checkpoint of each world, one at a time, and a failure if any needs a person. Usage: watch.sh INSTANCE...

# shellcheck source=worldstack/keeper/scripts/store.sh
. /worldstack/scripts/store.sh

TROUBLES=$SCRATCH/troubles
: >"$TROUBLES"
trouble() { echo "$*" >>"$TROUBLES"; }

report() {
  local status=$? text
  [ "$status" = 0 ] || trouble "the checkpoints could not be made; see the log of this job"
  [ -s "$TROUBLES" ] || exit 0
  cat "$TROUBLES" >&2
  text=$(awk 'NR <= 20 { printf "\\n%s", $0 } END { if (NR > 20) printf "\\nand %d more", NR - 20 }' "$TROUBLES")
  [ -z "${WORLDSTACK_WEBHOOK:-}" ] ||
    timeout 20 busybox wget -q -O /dev/null --header "Content-Type: application/json" \
      --post-data "{\"text\": \"Worlds of $WORLDSTACK_BUCKETS in $POD_NAMESPACE need attention:$text\"}" "$WORLDSTACK_WEBHOOK" 2>/dev/null ||
    say "the webhook failed"
  exit 1
}
trap report EXIT

watch() {
  local good age
  good=$(last_good "$1")
  [ -z "$(requests "$1")" ] || trouble "$1: a restore or reset was asked for, and will happen at its next start"
  look_at_running "$1"
  case $state in
    good) ;;
    wiped | absent) if [ -n "$good" ]; then
      trouble "$1: its tick went backwards, to a world that is $state; the guard puts it back at its next start" && return
    fi ;;
    *) trouble "$1: its snapshot is $state" && return ;;
  esac
  [ "$state" != absent ] || saved_at=$(field "$(entries "$1" | tail -n 1)" 4)
  age=$(($(date +%s) - ${saved_at:-0}))
  [ "$age" -le "$WORLDSTACK_STALE_AFTER" ] || trouble "$1: its snapshot is stale: it has not saved in the last $WORLDSTACK_STALE_AFTER s"
  [ "$state" = good ] || return 0

  # A boot may have been first to see it.
  if [ "$(compare "$good")" = earlier ] || entries "$1" | awk -F, '$6 == "scheduled" { new = 0 } $6 == "rewound" { new = 1 } END { exit !new }'; then
    trouble "$1: its tick went backwards, and is now $tick"
  elif [ "$(compare "$good")" = same ]; then
    return 0
  fi
  keep "$1" scheduled || trouble "$1: no checkpoint could be written; $KEEP may be full"
  prune "$1" "$WORLDSTACK_KEEP"
}

list_or_create
# The cap follows the size of the volume.
[ -z "${WORLDSTACK_MAX_BYTES:-}" ] || ask 10 stream edit "OBJ_$KEEP" --max-bytes "$WORLDSTACK_MAX_BYTES" --force || say "cannot resize $KEEP: $reply"
listed_at=$(date +%s)
for instance; do
  # A listing grows old as instances restart, and an old one would misplace the next checkpoint.
  [ $(($(date +%s) - listed_at)) -lt 5 ] || { list && listed_at=$(date +%s); }
  watch "$instance"
done
[ -z "${was_full:-}" ] || trouble "$KEEP is full, and older checkpoints were dropped to make room"
