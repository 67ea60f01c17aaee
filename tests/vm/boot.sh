#!/bin/bash
# Usage: boot.sh FOLDER amd64|arm64 KERNEL SHARE
#
# Boots a machine that build.sh has made in FOLDER, under emulation and with no network. The machine sees SHARE at /share,
# and runs the script `job` there as root. This prints the job's output and exits with its status. The disk stays as it was.
set -euo pipefail
files=$1/$2 kernel=$3 share=$4
LIMIT_SECONDS=1200

case $2 in
  amd64) machine=(qemu-system-x86_64 -cpu max) console=ttyS0 ;;
  arm64) machine=(qemu-system-aarch64 -machine virt -cpu neoverse-n1) console=ttyAMA0 ;;
esac
rm -f "$share"/{output,status}
timeout "$LIMIT_SECONDS" "${machine[@]}" -accel tcg -m 2G -nodefaults -nographic -no-reboot -serial "file:$share/console" \
  -kernel "$files/$kernel.kernel" -initrd "$files/$kernel.initrd" \
  -append "console=$console quiet panic=-1 mitigations=off cryptomgr.notests" \
  -drive "file=$files/disk,format=raw,if=virtio,snapshot=on" \
  -virtfs "local,path=$share,mount_tag=share,security_model=mapped-xattr" < /dev/null || true

[ ! -e "$share/output" ] || cat "$share/output"
if [ ! -s "$share/status" ]; then
  tail -n 30 "$share/console"
  echo "the machine stopped, or ran for $LIMIT_SECONDS s, before its job had ended" >&2
  exit 125
fi
exit "$(cat "$share/status")"
