# shellcheck shell=busybox
# A shard container's command: start.sh ENTRYPOINT... It does as the keeper says, and sets no variable, since any name
# could be one of the game's. The image has no shell or tools, so the keeper has copied Alpine's, with their loader.
box() { /worldstack/bin/busybox-loader /worldstack/bin/busybox "$@"; }
ask() { until box wget -Y off -qO- "http://127.0.0.1:8079/$1" 2>/dev/null; do box sleep 0.1; done; }

trap 'exit 1' TERM INT
while true; do
  case $(ask boot) in
    start) break ;;
    # The engine makes its bucket first, and without auth it opens no port.
    make-bucket) CARDINAL_AUTH_MODE=ARGUS CARDINAL_ARGUS_AUTH_URL=http://127.0.0.1:1 CARDINAL_ARGUS_AUTH_GAME_ID=none \
      box timeout -s KILL 15 "$@" >/dev/null 2>&1 ;;
    *) ask refusal >&2 && exit 1 ;;
  esac
done

"$@" &
set -- $!
{ ask kill-order >&2 && kill -KILL "$1"; } &
trap 'kill -TERM "$1"; ask stopping & wait "$1" 2>/dev/null; exit 0' TERM INT
wait "$1"
