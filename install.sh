#!/bin/sh
# Installs Realm from a release, without root. In a clone, that is the latest release of the clone's origin. If there is
# none, or with --from-source, it builds the clone with Cargo.
#
#   REALM_RELEASE_URL   where the release's files are; a published copy of this script knows its own
#   REALM_INSTALL_DIR   where to put the program; by default ~/.local/bin
#
# Everything is inside one function, called on the last line, so that a download of this script that is cut off runs
# nothing.

main() {
  set -eu
  unset CDPATH
  usage="usage: [REALM_INSTALL_DIR=FOLDER] [REALM_RELEASE_URL=URL] install.sh [--from-source]"
  published_url=""
  url=${REALM_RELEASE_URL:-$published_url}
  folder=${REALM_INSTALL_DIR:-$HOME/.local/bin}

  fail() {
    echo "install.sh: $1; nothing was installed" >&2
    exit 1
  }
  download() {
    curl --fail --silent --show-error --location --connect-timeout 20 --max-time 600 --output "$staging/$1" "$url/$1" ||
      fail "could not download $url/$1"
  }
  checksum() { if [ "$(uname -s)" = Darwin ]; then shasum -a 256 "$1"; else sha256sum "$1"; fi; }

  # Sets `url` to the origin's latest release, or says why there is none.
  find_origins_release() {
    origin=$(git --git-dir "$clone/.git" remote get-url origin 2> /dev/null |
      sed -E 's#^ssh://([^/@]*@)?([^:/]+)(:[0-9]+)?/#https://\2/#; s#^[^/@:]+@([^:/]+):#https://\1/#; s#://[^/]*@#://#
        s#(\.git)?/?$#/releases/latest/download#')
    case $origin in
      http://127.0.0.1[:/]* | https://*)
        if curl --fail --silent --show-error --location --max-time 20 "$origin/SHA256SUMS" | grep -q "  $asset\$"; then
          url=$origin
          echo "downloading Realm from $url"
        else
          echo "no release for this machine could be had from $origin"
        fi
        ;;
      *) echo "this clone has no origin with an https address to ask for a release" ;;
    esac
  }
  from_release() {
    download SHA256SUMS
    grep -q "  $asset\$" "$staging/SHA256SUMS" || fail "this release has no $asset"
    download "$asset"
    grep -qxF "$(cd "$staging" && checksum "$asset")" "$staging/SHA256SUMS" || fail "the checksum of $asset is wrong"
    chmod 755 "$staging/$asset"
  }
  from_source() {
    command -v cargo > /dev/null || fail "building Realm needs Cargo (https://rustup.rs)"
    echo "building Realm from $clone, which takes some minutes"
    (cd "$clone" && PATH=$staging/bin:$PATH cargo install --locked --path . --root "$staging") || fail "the build has failed"
    asset=bin/realm
  }

  case $(uname -sm) in
    "Linux x86_64" | "Linux amd64") asset=realm-x86_64-linux ;;
    "Linux aarch64" | "Linux arm64") asset=realm-aarch64-linux ;;
    "Darwin arm64") asset=realm-aarch64-macos ;;
    *) asset="binary for $(uname -sm)" ;;
  esac
  # A script that is piped to sh is in no clone, whatever the current folder holds.
  clone=""
  if [ "${0##*/}" = install.sh ] && grep -qsx 'name = "realm"' "$(dirname "$0")/Cargo.toml"; then
    clone=$(cd "$(dirname "$0")" && pwd)
  fi
  case $* in
    "") [ -n "$url" ] || [ -z "$clone" ] || find_origins_release ;;
    --from-source) url="" ;;
    -h | --help) echo "$usage" && exit ;;
    *) fail "$usage" ;;
  esac
  [ -n "$url$clone" ] || fail "run this in a clone, or set REALM_RELEASE_URL to the address of a release"

  case $folder in
    /*) ;;
    \~*) fail "REALM_INSTALL_DIR starts with a ~ that the shell has not expanded" ;;
    *) folder=$PWD/$folder ;;
  esac
  # The staging folder is on the destination's filesystem, so that the last step is one rename.
  mkdir -p "$folder" || fail "cannot make $folder"
  staging=$(mktemp -d "$folder/.realm-install.XXXXXX") || fail "cannot write to $folder"
  trap 'rm -rf "$staging"' EXIT
  trap 'exit 1' HUP INT PIPE TERM
  if [ -n "$url" ]; then from_release; else from_source; fi
  version=$("$staging/$asset" --version) || fail "$asset does not run here"
  mv -f "$staging/$asset" "$folder/realm"

  echo "installed $version in $folder"
  "$folder/realm" link
  case ":$PATH:" in
    *":$folder:"*) ;;
    *) echo "add it to your PATH: export PATH=\"$folder:\$PATH\"" ;;
  esac
  "$folder/realm" doctor
}

{ main "$@"; }
