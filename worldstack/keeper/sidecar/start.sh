# shellcheck shell=busybox
# A shard container's command: start.sh ENTRYPOINT... It does as the keeper says, and decides nothing. Its variables have
# a prefix, since any other name could be the game's. The image has no shell or tools, so the keeper has copied Alpine's.
worldstack_box="/worldstack/bin/busybox-loader /worldstack/bin/busybox"
box() { $worldstack_box "$@"; }
# try QUESTION [SECONDS]
# shellcheck disable=SC2086
try() { box ${2:+timeout $2 $worldstack_box} wget -Y off -qO- "http://127.0.0.1:8079/$1" 2>/dev/null; }
ask() { until try "$1"; do box sleep 0.1; done; }

copy_log() {
  while IFS= read -r worldstack_line; do
    printf '%s\n' "$worldstack_line"
    case $worldstack_line in *"starting core shard loop"*) try ticking 1 && break ;; esac
  done
  box cat
}

run() {
  copy_log </worldstack/bin/log &
  worldstack_log=$!
  "$@" >/worldstack/bin/log &
  worldstack_engine=$!
  { ask stop-order && kill -TERM $worldstack_engine; } 2>/dev/null &
  worldstack_orders=$!
  { ask kill-order >&2 && kill -KILL $worldstack_engine 2>/dev/null; } &
  worldstack_orders="$worldstack_orders $!"
  while ask pause-order && kill -STOP $worldstack_engine && ask resume-order; do kill -CONT $worldstack_engine; done 2>/dev/null &
  worldstack_orders="$worldstack_orders $!"
  # The keeper stops the engine once its players' requests are held. If the keeper is away, the engine just stops.
  trap 'worldstack_is_leaving=true; { try leaving 15; kill -TERM $worldstack_engine 2>/dev/null; } &' TERM INT
  worldstack_status=0
  while kill -0 $worldstack_engine; do wait $worldstack_engine; worldstack_status=$?; done 2>/dev/null
  # shellcheck disable=SC2086
  kill -KILL $worldstack_orders 2>/dev/null
  wait $worldstack_log
}

box rm -f /worldstack/bin/ready /worldstack/bin/log && box mkfifo /worldstack/bin/log
until [ "${worldstack_is_leaving:-}" ]; do
  trap 'worldstack_is_leaving=true' TERM INT
  case $(try boot || box sleep 0.1) in
    start)
      [ "${worldstack_is_leaving:-}" ] && break
      run "$@"
      [ "$(try exited 30)" = again ] || [ "${worldstack_is_leaving:-}" ] || exit $worldstack_status
      ;;
    # The engine makes its bucket first, and without auth it opens no port.
    make-bucket) CARDINAL_AUTH_MODE=ARGUS CARDINAL_ARGUS_AUTH_URL=http://127.0.0.1:1 CARDINAL_ARGUS_AUTH_GAME_ID=none \
      box timeout -s KILL 15 "$@" >/dev/null 2>&1 ;;
    refuse) ask refusal >&2 && exit 1 ;;
  esac
done
try exited 5 >/dev/null && try leaving 5
exit 0
