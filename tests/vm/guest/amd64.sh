#!/bin/bash
# The job of the amd64 machine. docs/other-machines.md says what each part is for.
# shellcheck source=tests/vm/guest/suite.sh
. /share/suite.sh
echo 'tester ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/tester
loginctl enable-linger tester
systemctl start user@1000.service
modprobe overlay

# A login's processes are in a cgroup of root's. A desktop starts each program in a scope of the user's own manager.
scope=()
# shellcheck disable=SC2317 # `part` calls it.
as_tester() { runuser --login tester --command "$(printf '%q ' "${scope[@]}" "$@")"; }
yama() { sysctl -q "kernel.yama.ptrace_scope=$1"; }

yama 1
part "the boundary, from a login" -- verifier::the_whole verifier::missing_landlock boundary::writes_land \
  boundary::the_filter_refuses boundary::host_processes boundary::a_hosts_socket oneshot::host_sockets \
  stock_kernel::direct_connections
part "limits, from a login" -- systemd:: boundary::limits_are
part "features" -- history::each_call_that undo_safety::a_renamed_folder_is held::accept_puts_one \
  private_git::tracking_is dotenv::a_stand_in_has placeholders::only_the_bound_host grants::a_running_process \
  grants::a_socket_is_reached long_lived::a_shell_gets long_lived::the_users_edits_beside_a_server \
  forks::a_fork_is_at fork_files::a_folder_is_renamed_within \
  fork_apply::a_rename_on_one

scope=(systemd-run --quiet --user --scope --slice=app.slice)
part "limits, from a desktop scope" -- systemd::half systemd::the_limit_on_memory
scope=()

# make_disk NAME MKFS...
make_disk() {
  truncate -s 320M "/var/$1.disk"
  "${@:2}" "/var/$1.disk" > /dev/null 2>&1
  mkdir "/mnt/$1"
  mount "/var/$1.disk" "/mnt/$1"
}
make_disk btrfs mkfs.btrfs
make_disk xfs mkfs.xfs
make_disk casefold mkfs.ext4 -O casefold
mkdir -p /mnt/{overlayfs,casefold/any-case,9p} /var/layers/{lower,upper,work} /share/tmp
mount -t overlay overlay -o lowerdir=/var/layers/lower,upperdir=/var/layers/upper,workdir=/var/layers/work /mnt/overlayfs
mount --bind /share/tmp /mnt/9p
chattr +F /mnt/casefold/any-case
chmod 1777 /mnt/* /mnt/casefold/any-case
for filesystem in btrfs xfs overlayfs 9p; do
  part "a workspace on $filesystem" "REALM_TEST_FILESYSTEM=/mnt/$filesystem" -- stock_kernel::a_days_work
done
part "Windows drives, imitated" REALM_TEST_CASEFOLD=/mnt/casefold/any-case REALM_TEST_WINDOWS_DRIVE=/mnt/9p -- \
  wsl::where_case_is_ignored wsl::a_windows_drive

# The tests have homes of their own, so this wrapper leads each to the one store.
cat > /usr/local/bin/podman << 'END'
#!/bin/sh
HOME=/home/tester XDG_RUNTIME_DIR=/run/user/1000 exec /usr/bin/podman --runtime "$(cat /etc/runtime)" "$@"
END
chmod 755 /usr/local/bin/podman
echo /usr/bin/crun > /etc/runtime
mkdir -p /var/image/{bin,etc,tmp}
cp /usr/bin/busybox /var/image/bin
cp /usr/bin/bash-static /var/image/bin/bash
chroot /var/image /bin/busybox --install -s /bin
tar -C /var/image -cf /var/image.tar .
as_tester podman import --quiet /var/image.tar localhost/small > /dev/null
image=$(as_tester podman image inspect --format '{{index .RepoDigests 0}}' localhost/small)
for runtime in /usr/bin/crun /usr/local/bin/runc; do
  echo "$runtime" > /etc/runtime
  part "rootless Podman with $("$runtime" --version | head -n 1)" REALM_TEST_BACKEND=podman "REALM_TEST_IMAGE=$image" -- \
    verifier::the_whole systemd::the_limit_on_memory
done

# These change the machine's settings, so no other test runs beside one.
for test in doctor_fix::inotify doctor_fix::apparmor doctor_fix::subordinate; do
  part "doctor --fix" -- "$test"
done

# The last scope cannot be lowered again.
for level in 2 3; do
  yama "$level"
  part "Yama's scope $level" -- stock_kernel::direct_connections stock_kernel::a_large_folder
done
finish
