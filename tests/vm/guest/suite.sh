# shellcheck shell=bash
# What both machines' jobs begin with. They run as root, and run the suite as the user `tester`.
set -u
cp -r /share/bin /usr/local
[ ! -d /share/lib ] || cp -r /share/lib /usr/local
chmod -R a+rX /usr/local
uname -srm
failed=0

# part TITLE [VARIABLE=VALUE]... -- TEST...
#
# It runs the suite through the function `as_tester`. A name that matches no test fails the part, and so does a skip.
part() {
  local title=$1 variables=() began=$SECONDS
  shift
  while [ "$1" != -- ]; do
    variables+=("$1")
    shift
  done
  shift
  echo "== $title"
  tests=${tests:-$(suite --list)}
  for name in "$@"; do
    [[ $tests == *"$name"* ]] || { echo "no test is named $name"; failed=1; }
  done
  as_tester env REALM_TEST_VM=yes REALM_TEST_STRICT=none REALM_TEST_BINARY=/usr/local/bin/realm "${variables[@]}" \
    suite --test-threads 2 "$@" 2>&1 | grep -v -e '^$' -e '^running '
  [ "${PIPESTATUS[0]}" = 0 ] || failed=1
  echo "$((SECONDS - began)) s"
}

finish() { exit "$failed"; }
