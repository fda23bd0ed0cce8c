# strace checks the shell analysis against what commands really touch. The others widen what it can generate.
if ! (for program in strace git jq gawk rg tree file xxd; do command -v "$program" || exit 1; done) >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends strace git jq gawk ripgrep tree file xxd
fi
