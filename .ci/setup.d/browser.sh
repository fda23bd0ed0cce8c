# Chromium, for the tests of the audit's page. Debian keeps only its newest build, so no version is pinned.
if ! command -v chromium >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
fi
