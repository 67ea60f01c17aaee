#!/busybox sh
# shellcheck shell=sh
# The first process, in the initial RAM disk. It hands over to the system on the real disk.
for module in /modules/*; do
  # One that several others need is listed for each of them.
  /busybox insmod "$module" 2> /dev/null
done
/busybox mount -t devtmpfs devices /dev
/busybox mount -t ext4 /dev/vda /disk
exec /busybox switch_root /disk /sbin/init
