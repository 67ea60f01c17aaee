# shellcheck shell=bash
# What the cases in `limits.toml` share.

# Adds that many commits to the branch `main`, each of which changes the file `a`.
commits() {
  git rev-parse --git-dir > /dev/null 2>&1 || { git init -q -b main && git config user.name a && git config user.email a@a.test; }
  local from
  from=$(git rev-parse -q --verify HEAD | sed 's/^/from /')
  seq "$1" | awk -v from="$from" '{
    print "commit refs/heads/main\ncommitter a <a@a.test> " $1 " +0000\ndata 0"
    if ($1 == 1 && from) print from
    print "M 644 inline a\ndata <<END\n" $1 "\nEND"
  }' | git fast-import --quiet
  git reset -q --hard
}

branches() {
  seq -f 'create refs/heads/b%g HEAD' "$1" | git update-ref --stdin
}

sleepers() {
  realm exec -- sh -c "for n in \$(seq $1); do sleep 600 & done > /dev/null 2>&1"
}

ssh_includes() {
  mkdir -p ~/.ssh/d
  echo 'Include d/*' > ~/.ssh/config
  for n in $(seq "$1"); do echo "Host a$n" > ~/.ssh/d/"$n"; done
}

# Makes the profile `a`, whose one entry in `copy` is the argument.
agent_copies() {
  mkdir -p ~/.config/realm/agents
  echo "{\"command\": [\"true\"], \"copy\": [$1]}" > ~/.config/realm/agents/a.json
}

commits_in_fork() {
  realm --fork f exec -- bash -c "$(declare -f commits); commits $1"
}
