# shellcheck shell=bash
# Downloads a maker's own release, and checks it against the checksum that they publish beside it.

DOWNLOADS=$CACHE/downloads

# download REPOSITORY TAG FILE CHECKSUMS: leave FILE in $DOWNLOADS, unpacked if it is an archive.
# Status 1 means that it cannot be had. A file that does not match its checksum ends the run.
download() {
  local release=${WORLDSTACK_RELEASES:-https://github.com}/$1/releases/download/$2 file=$DOWNLOADS/$3 published
  local curl=(curl --fail --location --connect-timeout 10 --speed-limit 1000 --speed-time 30)
  rm -rf "$DOWNLOADS" && mkdir -p "$DOWNLOADS"
  [[ ${WORLDSTACK_BUILD_TOOLS:-} != 1 ]] || return 1
  # A list has a line for each file. One file's checksum may stand alone.
  published=$("${curl[@]}" --silent --show-error "$release/$4" |
    awk -v name="$3" '{ sub(/^(\*|\.\/)/, "", $2) } NF == 1 || $2 == name { print $1 }') || return 1
  [[ $published ]] || { step "$release/$4 has no checksum for $3" && return 1; }
  "${curl[@]}" --progress-bar --output "$file" "$release/$3" || return 1
  # Some of Pulumi's providers publish SHA-1.
  "sha$((${#published} == 40 ? 1 : 256))sum" --check --status <<<"$published  $file" ||
    fail "$release/$3 does not match the checksum in $4, so it was not installed." \
      "Run this again, or set WORLDSTACK_BUILD_TOOLS=1 to build from source."
  case $3 in
    *.tar.gz) tar --extract --no-same-owner --file "$file" --directory "$DOWNLOADS" ;;
    *.zip) python3 -m zipfile --extract "$file" "$DOWNLOADS" ;;
  esac || fail "$file cannot be unpacked."
}
