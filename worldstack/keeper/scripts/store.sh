# shellcheck shell=busybox
# Worlds and their checkpoints in JetStream, for the boot guard, the CronJob and `worldstack snapshot`.
#
# The engine saves a world as object "snapshot" in a bucket of its own, which we never create or alter: the engine
# panics on any difference in its configuration. All of a game's checkpoints share one other bucket. Their names are
#     INSTANCE,SEQUENCE,TICK,TIME,SIZE,KIND,WRITER,RUNNER
# where WRITER is the image that saved the world, and RUNNER the one that runs it from there. The kinds:
#     boot, deploy, scheduled   copies: at a start, at the start of another image, and by the CronJob
#     replaced, restored        what a restore or reset took away, and what a restore put in its place
#     new, reset, rewound       empty marks: a first start, a reset, and a tick that went backwards by itself
# A restore or reset that waits for the guard is named INSTANCE,request,KIND,FOR-IMAGE,WRITER,MAY-DISCARD.

set -eu
set -o pipefail

KEEP=${WORLDSTACK_BUCKETS}_checkpoints
SCRATCH=/worldstack/scratch
WORLD=$SCRATCH/world
NAMES=$SCRATCH/names

# A shard's image has no shell or tools, so there they are copies of Alpine's, which run only through its loader.
if [ -d /worldstack/bin ]; then
  BUSYBOX="/worldstack/bin/busybox-loader /worldstack/bin/busybox" NATS=/worldstack/bin/nats
else
  BUSYBOX=busybox NATS=nats
fi
for applet in awk base64 cat cmp date grep od rm sha256sum sleep sort tac tail timeout tr wc; do
  eval "$applet() { $BUSYBOX $applet \"\$@\"; }"
done

say() { echo "worldstack: $*" >&2; }
die() { say "$@" && exit 1; }

# ask SECONDS ARGUMENT...: one call of the NATS CLI, whose output lands in $reply. A read that races a save can hang.
ask() {
  local seconds=$1
  shift
  reply=$(USER=worldstack HOME=$SCRATCH XDG_CONFIG_HOME=$SCRATCH XDG_DATA_HOME=$SCRATCH NATS_CREDS=${NATS_CREDENTIALS_FILE:-} \
    timeout -s KILL "$seconds" "$NATS" --no-context --timeout "${seconds}s" "$@" 2>&1 </dev/null)
}

# The same, tried for 10 s and at least twice. Status 1 means that the bucket or object is not there, 2 any other fault.
insist() {
  local deadline=
  until ask "$@"; do
    case $reply in *"object not found"* | *"bucket not found"* | *"stream not found"*) return 1 ;; esac
    [ "$(date +%s)" -lt "${deadline:=$(($(date +%s) + 10))}" ] || return 2
    sleep 0.5
  done
}

live_bucket() { echo "${WORLDSTACK_BUCKETS}_$1_snapshot"; }
entry_subject() { echo "\$O.$1.M.$(printf %s "$2" | base64 | tr -d '\n' | tr '+/' '-_')"; }
get() { rm -f "$3" && insist 60 object get "$1" "$2" --output "$3" --force --no-progress; } # Checks the digest.
put() { insist 60 object put "$1" "$3" --name "$2" --force --no-progress; }

forget() {
  insist 10 object del "$KEEP" "$1" --force || [ $? = 1 ] || return 2
  # A deleted object leaves a marker for ever, which every listing would have to read.
  ask 10 stream purge "OBJ_$KEEP" --force --subject "$(entry_subject "$KEEP" "$1")" || true
  grep -vxF "$1" "$NAMES" >"$NAMES.new" || true
  cat "$NAMES.new" >"$NAMES"
}

# Fill $NAMES, each instance's from oldest to newest. Status 1 means that the bucket is not there yet.
# With busybox 1.35, release 0.1.0 gave the number 9 to everything after number 10. NATS lists in the order of writing.
list() {
  : >"$NAMES"
  insist 10 object ls "$KEEP" --names || case $? in 1) return 1 ;; *) die "cannot read NATS: $reply" ;; esac
  echo "$reply" | awk -F, 'NF > 1 {
    if ($2 == "00000010") has_tenth[$1] = 1
    printf "%s,%s,%08d %s\n", $1, ($2 == "00000009" && has_tenth[$1] ? "00000010" : $2), NR, $0
  }' | sort | awk '{ print $2 }' >"$NAMES"
}

list_or_create() {
  list && return
  set -- object add "$KEEP" ${WORLDSTACK_MAX_BYTES:+--max-bucket-size "$WORLDSTACK_MAX_BYTES"}
  ask 10 "$@" --replicas 3 || case $reply in
    *"non-clustered"* | *"insufficient resources"* | *"no suitable peers"*) ask 10 "$@" || true ;;
  esac
  local refusal=$reply
  list || die "cannot create bucket $KEEP: $refusal" # Another instance may have been first, which is as good.
}

# Some awks read a number with a leading zero as octal.
DECIMAL='function decimal(text) { sub(/^0+/, "", text); return text + 0 }'

field() { echo "$1" | awk -F, "{ print \$$2 }"; }
entries() { awk -F, -v instance="$1" '$1 "" == instance "" && $2 != "request"' "$NAMES"; }
requests() { awk -F, -v instance="$1" '$1 "" == instance "" && $2 == "request"' "$NAMES"; }
last_good() { entries "$1" | awk -F, '$6 == "new" || $6 == "reset" { good = "" } $5 > 0 { good = $0 } END { print good }'; }

# Set $tick, $saved_at and $least_size from a snapshot. It is protobuf: field 1 the tick, left out when 0, field 2 the
# time, field 3 the world, and field 4 the version, in at least two bytes. Status 1 means that the file is not a snapshot.
read_header() {
  local header
  header=$(od -An -v -tu1 -N48 "$1" | awk '
    function number(  value, scale, byte) {
      scale = 1
      do { byte = bytes[at++]; value += byte % 128 * scale; scale *= 128 } while (byte >= 128)
      return value
    }
    { for (i = 1; i <= NF; i++) bytes[count++] = $i }
    END {
      at = 0
      if (bytes[at] == 8) { at++; tick = number() }
      if (bytes[at] != 18 || bytes[at + 2] != 8) exit 1
      world = at + 2 + bytes[at + 1]
      at += 3
      time = number()
      at = world + 1
      size = number()
      printf "%.0f %.0f %.0f", tick, time, at + size + 2
    }') || return 1
  # shellcheck disable=SC2086
  set -- $header
  tick=$1 saved_at=$2 least_size=$3
}

# require_whole FILE WHAT
require_whole() {
  local size
  read_header "$1" || die "$2 is not a World Engine snapshot"
  size=$(wc -c <"$1")
  [ "$size" -ge "$least_size" ] || die "$2 is cut short: it has $size of at least $least_size bytes"
}

# Fetch an instance's snapshot into $WORLD, and set $state to good, wiped, absent, foreign or unreadable.
# look_at INSTANCE [READER]
# shellcheck disable=SC2034
look_at() {
  tick=0 saved_at=0
  if "${2:-get}" "$(live_bucket "$1")" snapshot "$WORLD"; then
    if ! read_header "$WORLD"; then state=foreign; elif [ "$tick" = 0 ]; then state=wiped; else state=good; fi
  else
    case $? in 1) state=absent ;; *) state=unreadable ;; esac
  fi
}

# The same for an instance that may be saving. Each save ends any read of the one before it.
look_at_running() { look_at "$1" get_while_saving; }

get_while_saving() {
  ask 10 object get "$1" "$2" --output "$3" --force --no-progress && return
  case $reply in *"not found"*) ;; *) for _ in 1 2 3; do ! capture_save "$@" || return 0; done ;; esac
  get "$@"
}

# Put a save together from its chunks as the engine sends them, which no later save can disturb.
capture_save() {
  local messages=$SCRATCH/messages entry subject digest file
  subject=$(entry_subject "$1" "$2")
  ask 10 stream get "OBJ_$1" --last-for "$subject" || return
  rm -rf "$messages"
  # Enough for the rest of the save that is under way, and all of the next.
  ask 15 subscribe "\$O.$1.>" --dump "$messages" --count $((2 * $(echo "$reply" | json_value chunks) + 8)) || true
  file=$(cd "$messages" && grep -slF "\"$subject\"" -- * | sort -n | tail -n 1) || return
  entry=$(json_value Data <"$messages/$file" | base64 -d)
  for file in $(cd "$messages" && grep -lF ".C.$(echo "$entry" | json_value nuid)\"" -- * | sort -n); do
    json_value Data <"$messages/$file" | base64 -d
  done >"$3"
  rm -rf "$messages"
  digest=$(echo "$entry" | json_value digest | awk '{ print substr($0, 9) }' | tr -- -_ +/ | base64 -d | od -An -v -tx1)
  [ "$(sha256sum <"$3")" = "$(echo "$digest" | tr -d ' \n')  -" ]
}

json_value() {
  awk -v key="\"$1\":" '(at = index($0, key)) { split(substr($0, at + length(key)), parts, ","); print parts[1] }' | tr -d '"}'
}

# write INSTANCE KIND FILE TICK TIME WRITER RUNNER
# shellcheck disable=SC2034
write() {
  local name sequence count=$WORLDSTACK_KEEP
  sequence=$(entries "$1" | awk -F, "$DECIMAL"' decimal($2) > last { last = decimal($2) } END { printf "%08d", last + 1 }')
  name=$(printf '%s,%s,%012d,%s,%d,%s,%s,%s' "$1" "$sequence" "$4" "$5" "$(wc -c <"$3")" "$2" "$6" "$7")
  until ask 60 object put "$KEEP" "$3" --name "$name" --force --no-progress; do
    case $reply in
      *"maximum bytes"*)
        [ "$count" -gt 1 ] || return 2
        count=$((count - 1)) was_full=yes
        say "$KEEP is full, so $1 keeps only $count checkpoints of each kind"
        prune "$1" "$count"
        ;;
      *) put "$KEEP" "$name" "$3" && break || return 2 ;;
    esac
  done
  echo "$name" >>"$NAMES"
}

# mark INSTANCE KIND RUNNER
mark() { : >"$SCRATCH/nothing" && write "$1" "$2" "$SCRATCH/nothing" 0 "$(date +%s)" "" "$3"; }

# keep INSTANCE KIND [RUNNER]: make a checkpoint of $WORLD, after `look_at`.
keep() {
  local good writer runner
  good=$(last_good "$1")
  runner=$(field "$(entries "$1" | tail -n 1)" 8)
  writer=$runner
  case $(compare "$good") in
    same) writer=$(field "$good" 7) ;;
    earlier) mark "$1" rewound "$runner" || return ;;
  esac
  write "$1" "$2" "$WORLD" "$tick" "$saved_at" "$writer" "${3:-$runner}"
}

# How $tick stands to a checkpoint's: earlier, same or later.
compare() {
  echo "$1" | awk -F, -v tick="$tick" "$DECIMAL"' {
    gap = NF ? tick - decimal($3) : 1
    print (gap > 0 ? "later" : (gap < 0 ? "earlier" : "same"))
  }'
}

# prune INSTANCE COUNT: leave the newest COUNT of each kind, so that a crash loop's boots push out only each other.
# The last copy from before the tick was set back stays as long as the entry that says so.
prune() {
  local name
  for name in $(entries "$1" | tac | awk -F, -v count="$2" '{
    is_kept = ++seen[$6] <= count
    if ($5 > 0 && is_before_a_break) { is_before_a_break = 0; next }
    if (!is_kept) print
    else if ($6 == "rewound" || $6 == "reset" || $6 == "restored") is_before_a_break = 1
  }'); do
    forget "$name" || say "cannot prune $name: $reply"
  done
}
