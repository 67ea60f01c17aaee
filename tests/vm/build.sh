#!/bin/bash
# Usage: build.sh FOLDER amd64|arm64
#
# Makes a Debian 13 disk and Debian's stock kernels for boot.sh, in FOLDER/ARCHITECTURE. It needs root, and mounts nothing
# that the host can see. The amd64 disk has systemd and Podman. The arm64 one has neither, since none of its programs can
# run here to set it up.
set -euo pipefail
guest=$(dirname "$(readlink -f "$0")")/guest
architecture=$2
mkdir -p "$1/$architecture"
cd "$1/$architecture"

# fetch SUITE FOLDER VARIANT PACKAGE...
fetch() {
  local packages=("${@:4}")
  unshare --mount mmdebstrap --quiet --architectures="$architecture" --variant="$3" --include="${packages[*]}" \
    --skip=check/qemu --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' "$1" "$2" 2> log ||
    { cat log >&2; return 1; }
}

tools=(bash busybox-static ca-certificates curl git iproute2 kmod nodejs openssl procps python3 socat util-linux)
if [ "$architecture" = amd64 ]; then
  fetch trixie root minbase "${tools[@]}" apparmor bash-static btrfs-progs bubblewrap crun dbus-user-session libpam-systemd \
    e2fsprogs podman sudo systemd-sysv tmux uidmap xfsprogs
  chroot root useradd --create-home --uid 1000 --shell /bin/bash tester
  units=root/etc/systemd/system
  for unit in getty.target timers.target tmp.mount ldconfig.service podman{,-auto-update,-clean-transient,-restart}.service; do
    ln -sf /dev/null "$units/$unit"
  done
  install -m 644 "$guest/job.service" "$units"
  ln -s ../job.service "$units/multi-user.target.wants"
  kernels=(bookworm:6.1 trixie:6.12)
else
  fetch trixie root extract "${tools[@]}" base-files coreutils dash diffutils findutils grep hostname libc-bin mount sed
  printf 'root:x:0:0::/:/bin/bash\ntester:x:1000:1000::/var/tmp:/bin/bash\n' > root/etc/passwd
  printf 'root:x:0:\ntester:x:1000:\n' > root/etc/group
  ln -s /usr/local/sbin/job root/sbin/init
  kernels=(trixie:6.12)
fi
install -D "$guest/job.sh" root/usr/local/sbin/job
echo vm > root/etc/hostname
printf '127.0.0.1 localhost vm\n::1 localhost\n' > root/etc/hosts
echo 'nameserver 127.0.0.1' > root/etc/resolv.conf

for pair in "${kernels[@]}"; do
  name=${pair#*:}
  fetch "${pair%:*}" unpacked extract "linux-image-$architecture"
  modules=$(find unpacked -path "*/lib/modules/$name.*" -prune -print)
  release=${modules##*/}
  mv unpacked/boot/vmlinuz-* "$name.kernel"
  rm -r "$modules/kernel/sound"
  find "$modules/kernel/drivers" -mindepth 1 -maxdepth 1 -not -name block -not -name virtio -exec rm -r {} +
  mkdir -p root/usr/lib/modules
  mv "$modules" root/usr/lib/modules
  depmod --basedir root "$release"

  # The kernel cannot mount the disk without these modules, so they go in the initial RAM disk, numbered in loading order.
  mkdir -p initrd/{dev,disk,modules}
  cp root/usr/bin/busybox initrd
  install "$guest/initrd.sh" initrd/init
  modprobe --dirname root --set-version "$release" --show-depends --all virtio_pci virtio_blk crc32c_generic ext4 |
    awk '$1 == "insmod" { printf "%03d %s\n", NR, $2 }' |
    while read -r number module; do xz --decompress --force --stdout "$module" > "initrd/modules/$number"; done
  (cd initrd && find . | cpio --create --format=newc --quiet) > "$name.initrd"
  rm -r initrd unpacked
done

mkfs.ext4 -q -d root disk 6G
rm -r root
chmod -R a+rX .
