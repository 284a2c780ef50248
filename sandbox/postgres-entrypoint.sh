#!/bin/sh
# What the official image does with its variables: initialise an empty folder, run its scripts, then serve it.
set -eu
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  # Beside the real folder, so that a first boot that is cut short starts over.
  rm -rf "$PGDATA.new"
  printf %s "$POSTGRES_PASSWORD" >"$PGHOST/password"
  initdb --pgdata="$PGDATA.new" --username="$POSTGRES_USER" --pwfile="$PGHOST/password" --auth=trust --encoding=UTF8 --no-sync
  rm "$PGHOST/password"
  echo "host all all all scram-sha-256" >>"$PGDATA.new/pg_hba.conf"
  echo "create database \"$POSTGRES_DB\"" | postgres --single -D "$PGDATA.new" postgres
  mv "$PGDATA.new" "$PGDATA"
  for script in /docker-entrypoint-initdb.d/*.sh; do
    [ -e "$script" ] || continue
    pg_ctl start --wait --options="-c listen_addresses= -c unix_socket_directories=$PGHOST"
    # shellcheck disable=SC1090
    . "$script"
    pg_ctl stop --wait
  done
fi
chmod 700 "$PGDATA" # fsGroup loosens it.
exec "$@" -c listen_addresses='*' -c unix_socket_directories="$PGHOST"
