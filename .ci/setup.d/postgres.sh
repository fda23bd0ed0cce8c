# PostgreSQL, for the fan-out tests. They start their own server. Debian has one major version, so none is pinned.
if ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then
    # Or the package would make a cluster of its own, and start it.
    mkdir -p /etc/postgresql-common/createcluster.d
    echo "create_main_cluster = false" >/etc/postgresql-common/createcluster.d/abreast.conf
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql
fi
