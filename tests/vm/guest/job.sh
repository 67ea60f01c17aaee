#!/bin/bash
# Runs /share/job as root, leaves its output and exit status beside it, and switches the machine off.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
if [ $$ = 1 ]; then
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs devices /dev
  mkdir /dev/pts /dev/shm
  mount -t devpts terminals /dev/pts
  ln -s /proc/self/fd /dev/fd
  ip link set lo up
fi
modprobe --all 9p 9pnet_virtio
mkdir /share
mount -t 9p -o trans=virtio,msize=524288 share /share
bash /share/job > /share/output 2>&1
echo $? > /share/status
umount --lazy /share
busybox poweroff -f -n
