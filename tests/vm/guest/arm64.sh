#!/bin/bash
# The job of the arm64 machine: what depends on the processor's system calls, and one pass through each main feature.
# shellcheck source=tests/vm/guest/suite.sh
. /share/suite.sh
chmod 1777 /tmp /var/tmp
# shellcheck disable=SC2317 # `part` calls it.
as_tester() { setpriv --reuid=tester --regid=tester --clear-groups env HOME=/var/tmp "$@"; }

part "the verifier and the seccomp table" -- verifier:: boundary::the_filter_refuses boundary::privileges_cannot \
  boundary::host_processes boundary::writes_land
part "egress" -- network::the_hosts_loopback stock_kernel::direct_connections placeholders::only_the_bound_host
part "undo, forks and one-shot commands" -- history::each_call_that undo_safety::a_renamed_folder_is \
  fork_files::a_folder_is_renamed_within oneshot::a_denial_names
finish
