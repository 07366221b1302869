#!/bin/sh
# Runs Redis with redis.conf and the password in REDISCLI_AUTH, where redis-cli looks for it too.
# Arguments go to redis-server, as in `--port 6380`.
set -eu

: "${REDISCLI_AUTH:?set it to the password of the pool}"
hashed=$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -d ' ' -f 1)

# On standard input, since anyone may read a command line.
exec redis-server "$(dirname "$0")/redis.conf" "$@" - <<END
user default on #$hashed ~* &* +@all
END
