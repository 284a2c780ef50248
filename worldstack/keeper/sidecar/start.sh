# shellcheck shell=busybox
# A shard container's command: start.sh ENTRYPOINT... It carries out the keeper's orders, and reports what happens.
# Its variables have a prefix, since any other name could be the game's. The image has no shell or tools, so the keeper
# has copied Alpine's.
worldstack_tools=/worldstack/bin
box() { $worldstack_tools/busybox-loader $worldstack_tools/busybox "$@"; }

report() {
  echo "$*" >>$worldstack_tools/events
  echo >&4
}

# The engine tells these things nowhere else. Only the first of each wakes the keeper, or the pipe could fill.
# It also logs its NATS URL with the login in it, which is hidden here. A panic is kept for the keeper, which passes it
# on to people. So that has no login either, and has each variable's name in place of its value.
copy_log() {
  # shellcheck disable=SC2016
  box awk -v tools=$worldstack_tools '
    function without_logins(rest, schemes, done) {
      while (match(rest, schemes "://[^/ \"]*@")) {
        done = done substr(rest, 1, RSTART + index(substr(rest, RSTART), "//")) "***@"
        rest = substr(rest, RSTART + RLENGTH)
      }
      return done rest
    }
    function replaced(rest, text, by, at, done) {
      while (at = index(rest, text)) {
        done = done substr(rest, 1, at - 1) by
        rest = substr(rest, at + length(text))
      }
      return done rest
    }
    function without_values(text, name, lines, number, names, value, longest) {
      for (name in ENVIRON) {
        if (name ~ /^(CARDINAL_|KUBERNETES_|HOSTNAME$)/) continue
        for (number = split(ENVIRON[name], lines, "\n"); number; number--) {
          gsub(/^[ \t]+|[ \t\r]+$/, "", lines[number])
          if (length(lines[number]) >= 6 && index(text, lines[number])) names[lines[number]] = name
        }
      }
      # The longest first, since one value may be a part of another.
      while (1) {
        longest = ""
        for (value in names) if (length(value) > length(longest)) longest = value
        if (longest == "") return text
        text = replaced(text, longest, "$" names[longest])
        delete names[longest]
      }
    }
    function report(event) {
      print event >>(tools "/events"); close(tools "/events")
      if (reported[event]++) return
      print "" >(tools "/wake"); close(tools "/wake")
    }
    /^(panic|fatal error): / { close(tools "/panic"); panic_lines = 100 }
    panic_lines && panic_lines-- { print without_logins(/^\t/ ? $0 : without_values($0), "") >(tools "/panic") }
    index($0, "@") { $0 = without_logins($0, "(nats|tls|wss?)") }
    { print; fflush() }
    !reported["looping"] && index($0, "starting core shard loop") { report("looping") }
    !reported["shutting-down"] && index($0, "Shutting down world") { report("shutting-down") }
    index($0, "failed to ") && /failed to (store snapshot|serialize the world|marshal world state)/ {
      if (systime() != failed_at) report("failed-a-save")
      failed_at = systime()
    }'
}

run() {
  : >$worldstack_tools/panic
  "$@" >$worldstack_tools/log 2>$worldstack_tools/errors 4>&- &
  worldstack_engine=$!
  echo $worldstack_engine >$worldstack_tools/pid
  report started
  copy_log <$worldstack_tools/log &
  copy_log <$worldstack_tools/errors >&2 &
  wait $worldstack_engine 2>/dev/null
  worldstack_status=$?
  : >$worldstack_tools/pid
  # This frees the copiers, if the engine was killed before it had opened its logs.
  : <>$worldstack_tools/log
  : <>$worldstack_tools/errors
  wait
  report exited $worldstack_status
}

# The engine makes its bucket first, and without auth it opens no port.
make_bucket() {
  export CARDINAL_AUTH_MODE=ARGUS CARDINAL_ARGUS_AUTH_URL=http://127.0.0.1:1 CARDINAL_ARGUS_AUTH_GAME_ID=none
  run $worldstack_tools/busybox-loader $worldstack_tools/busybox timeout -s KILL 15 "$@" >/dev/null 2>&1
}

signal_engine() {
  read -r worldstack_pid <$worldstack_tools/pid && kill "-$1" "$worldstack_pid" 2>/dev/null
}

leave() {
  trap : TERM INT
  report leaving
  while box sleep 1; do echo second; done >&3 &
}

# The keeper stops the engine once its players' requests are held. If the keeper is away, the engine just stops.
count_second() {
  worldstack_silence=$((worldstack_silence + 1))
  [ $worldstack_silence -lt 5 ] || signal_engine TERM || exit 0
}

# A Secret often ends in a newline, which the engine would put into a header. An unset variable stays unset.
[ -z "$AWS_ACCESS_KEY_ID" ] || AWS_ACCESS_KEY_ID=${AWS_ACCESS_KEY_ID%%[[:space:]]*}
[ -z "$AWS_SECRET_ACCESS_KEY" ] || AWS_SECRET_ACCESS_KEY=${AWS_SECRET_ACCESS_KEY%%[[:cntrl:]]*}
[ -z "$AWS_SESSION_TOKEN" ] || AWS_SESSION_TOKEN=${AWS_SESSION_TOKEN%%[[:space:]]*}

box rm -f $worldstack_tools/ready
: >$worldstack_tools/pid
box mkfifo $worldstack_tools/orders $worldstack_tools/wake $worldstack_tools/log $worldstack_tools/errors 2>/dev/null
exec 4<>$worldstack_tools/wake # For reading too, so that it does not wait for a keeper that is away.
report container
exec 3<>$worldstack_tools/orders
trap leave TERM INT
report listening

worldstack_run=0 worldstack_silence=0
while :; do
  read -r worldstack_order worldstack_number worldstack_message <&3 || continue
  [ "$worldstack_order" = second ] || worldstack_silence=0
  case $worldstack_order in
    start | make-bucket)
      [ "$worldstack_number" -gt "$worldstack_run" ] || continue
      worldstack_run=$worldstack_number
      if [ "$worldstack_order" = start ]; then run "$@" 3>&- & else make_bucket "$@" 3>&- & fi
      ;;
    stop) report told-to-stop && signal_engine TERM ;;
    kill) signal_engine KILL ;;
    pause) signal_engine STOP && report paused ;;
    resume) signal_engine CONT && report resumed ;;
    second) count_second ;;
    exit)
      [ -z "$worldstack_message" ] || printf 'worldstack: %s\n' "$worldstack_message" >&2
      exit "$worldstack_number"
      ;;
  esac
done
