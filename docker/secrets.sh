#!/bin/sh
# Makes the secrets of a deployment at its first start, and keeps them. The hub reads a file only
# where its setting is not given.
set -eu
umask 077
cd /secrets

keep() {
    printf '%s\n' "$2" >new
    chown 10001 new
    mv new "$1"
}

generate() {
    [ -e "$1" ] || keep "$1" "$(od -An -tx1 -v -N32 /dev/urandom | tr -d ' \n')"
}

generate HUB_OPS_TOKEN

# The password comes last, so that a first start that is cut short is made up for.
if [ -e POSTGRES_PASSWORD ]; then
    :
elif [ -e /var/lib/postgresql/data/PG_VERSION ]; then
    # A token would end this database's subscriptions, and a key would be missing from its backups.
    echo "The database is older than these secrets. It keeps its password, and the hub stays as open as it was."
    keep POSTGRES_PASSWORD "${POSTGRES_PASSWORD:-changeme}"
else
    # Another database may hold subscriptions already, or be shared with hubs that lack these two.
    if [ -z "${DATABASE_URL:-}${DATABASE_URL_FILE:-}" ] && [ "${POSTGRES_HOST:-postgres}" = postgres ]; then
        generate HUB_SECRET_KEY
        # From the key, without which no backup opens. Another token would end the subscriptions in it.
        key=${HUB_SECRET_KEY:-$(cat HUB_SECRET_KEY)}
        keep HUB_SUBSCRIBE_TOKEN "$(printf 'subscribe token %s' "$key" | sha256sum | cut -c 1-64)"
    fi
    if [ -n "$POSTGRES_PASSWORD" ]; then keep POSTGRES_PASSWORD "$POSTGRES_PASSWORD"; fi
    generate POSTGRES_PASSWORD
fi

# A server that was named on the command line is followed until an `up` names another, or an empty one.
# One that .env names is followed only while it stands there.
if [ -n "${STA_ROOT_URL:-}${STA_ROOT_URL_FILE:-}" ] || [ -z "$GIVEN_ROOT_URL" ]; then
    rm -f STA_ROOT_URL
elif [ "$GIVEN_ROOT_URL" != unset ]; then
    keep STA_ROOT_URL "$GIVEN_ROOT_URL"
fi
