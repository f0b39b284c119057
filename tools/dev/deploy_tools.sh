# shellcheck shell=bash
# Installs Prometheus, nginx, a Kubernetes API server and the other programs that tests/deploy
# runs, and gRPC for Go and Java. Sourced by ./dev, after toolchain.sh.

# unpack_packages FOLDER PACKAGE...: from the system's archive, without what they depend on.
# With package lists of its own, apt needs no root and leaves the system as it was.
unpack_packages() {
  local work=$1/apt package
  local apt=(apt-get --quiet=2 -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
    -o "APT::Sandbox::User=$(id --user --name)")
  say "Unpacking some of the system's packages in $1 (once)"
  mkdir -p "$work"/{lists,cache/archives}/partial
  # One source that is out of order need not matter: the download says if it does.
  "${apt[@]}" update || true
  (cd "$work" && "${apt[@]}" download "${@:2}")
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$1"; done
  rm -rf "$work"
}

# Exports UNDERSTORY_LANGUAGES on Debian 12, whose packages these are. conda-forge has no such libraries.
use_other_languages() {
  local folder packages
  grep -qs VERSION_CODENAME=bookworm /etc/os-release || return 0
  folder=$CACHE/languages-$(digest tests/debian-packages.txt)
  mapfile -t packages < <(grep -v '^#' tests/debian-packages.txt)
  install_once "$folder" unpack_packages "$folder" "${packages[@]}"
  export UNDERSTORY_LANGUAGES=$folder
}

# Exports UNDERSTORY_DEPLOY_TOOLS, a search path. Without apt, Prometheus must be on PATH.
use_deploy_tools() {
  local folder prometheus=$CACHE/prometheus-package
  folder=$CACHE/deploy-$(digest tests/deploy/environment.yml)
  install_once "$folder" create_environment "$folder" tests/deploy/environment.yml
  if command -v apt-get >/dev/null; then # conda-forge has no promtool.
    install_once "$prometheus" unpack_packages "$prometheus" '?or(?exact-name(prometheus),?exact-name(promtool))'
  fi
  export UNDERSTORY_DEPLOY_TOOLS=$folder/sbin:$folder/bin:$prometheus/usr/bin
}
