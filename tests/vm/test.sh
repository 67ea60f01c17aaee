#!/bin/bash
# Usage: test.sh FOLDER amd64|arm64 KERNEL REALM SUITE [CONDA]
#
# Runs the chosen part of the suite on one machine of FOLDER. REALM and SUITE are the binary and the suite's, built for that
# machine. CONDA is a prefix with a current runc in it, which amd64 needs since Debian's is older.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
share=$(mktemp -d)
trap 'rm -rf "$share"' EXIT
chmod 755 "$share"

mkdir "$share/bin"
cp "$4" "$share/bin/realm"
cp "$5" "$share/bin/suite"
if [ "$2" = amd64 ]; then
  mkdir "$share/lib"
  cp "$6/bin/runc" "$share/bin"
  cp "$6"/lib/libseccomp.so* "$share/lib"
fi
cp "$here/guest/suite.sh" "$share"
cp "$here/guest/$2.sh" "$share/job"
"$here/boot.sh" "$1" "$2" "$3" "$share"
