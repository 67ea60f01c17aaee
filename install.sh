#!/bin/sh
# Installs Realm from a release, without root.
#
#   REALM_RELEASE_URL   where the release's files are; a published copy of this script knows its own
#   REALM_INSTALL_DIR   where to put the program; by default ~/.local/bin
#
# Everything is inside one function, called on the last line, so that a download of this script that is cut off runs
# nothing.

main() {
  set -eu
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

  [ -n "$url" ] || fail "set REALM_RELEASE_URL to the address of a release"
  case $(uname -sm) in
    "Linux x86_64" | "Linux amd64") asset=realm-x86_64-linux ;;
    "Linux aarch64" | "Linux arm64") asset=realm-aarch64-linux ;;
    "Darwin arm64") asset=realm-aarch64-macos ;;
    *) fail "there is no release for $(uname -sm)" ;;
  esac
  checksum() { if [ "$(uname -s)" = Darwin ]; then shasum -a 256 "$1"; else sha256sum "$1"; fi; }

  # The staging folder is on the destination's filesystem, so that the last step is one rename.
  mkdir -p "$folder"
  staging=$(mktemp -d "$folder/.realm-install.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  trap 'exit 1' HUP INT TERM
  download SHA256SUMS
  grep -q "  $asset\$" "$staging/SHA256SUMS" || fail "this release has no $asset"
  download "$asset"
  grep -qxF "$(cd "$staging" && checksum "$asset")" "$staging/SHA256SUMS" || fail "the checksum of $asset is wrong"
  chmod 755 "$staging/$asset"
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
