# shellcheck shell=busybox
# What `worldstack snapshot` and `status` run in their pod. Usage: tool.sh COMMAND ARGUMENT...

# shellcheck source=worldstack/keeper/scripts/store.sh
. /worldstack/scripts/store.sh

# Ask the guard to do something at the instance's next start, in place of anything asked before.
# request INSTANCE KIND FOR-IMAGE WRITER, with the world in $WORLD.
request() {
  list_or_create
  withdraw "$1"
  put "$KEEP" "$1,request,$2,$3,$4,${WORLDSTACK_MAY_DISCARD:-}" "$WORLD" || die "cannot write to $KEEP, which may be full: $reply"
}

withdraw() {
  local name
  for name in $(requests "$1"); do forget "$name" || die "cannot withdraw $name: $reply"; done
}

command=$1
shift
case $command in
  names) if list; then cat "$NAMES"; fi ;;
  inspect) for instance; do look_at_running "$instance" && echo "$instance $state $tick $saved_at"; done ;;
  export) # INSTANCE: the world that it would start from, or nothing if that is an empty one.
    list || true
    look_at_running "$1"
    good=$(last_good "$1")
    case $state in
      good) ;;
      wiped | absent)
        [ -n "$good" ] || exit 0
        get "$KEEP" "$good" "$WORLD" || die "cannot read $good: $reply"
        ;;
      foreign) die "the bucket of $1 holds something that is no snapshot" ;;
      *) die "the snapshot of $1 is $state: $reply" ;;
    esac
    require_whole "$WORLD" "the snapshot of $1"
    cat "$WORLD"
    ;;
  import) # INSTANCE SHA256 WRITER, with the world on standard input.
    cat >"$WORLD"
    [ "$(sha256sum <"$WORLD")" = "$2  -" ] || die "the world of $1 was damaged on its way into the cluster"
    require_whole "$WORLD" "the world to restore to $1"
    request "$1" restored "" "$3"
    ;;
  restore) # INSTANCE CHECKPOINT FOR-IMAGE
    get "$KEEP" "$2" "$WORLD" || die "cannot read checkpoint $2: $reply"
    require_whole "$WORLD" "checkpoint $2"
    request "$1" restored "$3" "$(field "$2" 7)"
    ;;
  withdraw) if list; then for instance; do withdraw "$instance"; done; fi ;;
  reset) : >"$WORLD" && request "$1" reset "" "" ;;
  *) die "unknown command $command" ;;
esac
