#!/bin/bash
# Usage: podman.sh PREFIX FOLDER
#
# Gives the Podman in PREFIX a store of its own in FOLDER, builds an image there, and prints the image's name.
# FOLDER/bin/podman uses that store whatever the caller's home is, so that tests can share it.
set -euo pipefail
prefix=$1 folder=$2

mkdir -p "$folder"/{bin,run,.config/containers}
printf '[network]\nnetwork_config_dir = "%s/networks"\n' "$folder" > "$folder/.config/containers/containers.conf"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' > "$folder/.config/containers/policy.json"
printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' > "$folder/.config/containers/registries.conf"
# shellcheck disable=SC2016 # These expand when the wrapper runs.
printf '#!/bin/sh\nHOME=%q XDG_CONFIG_HOME= XDG_RUNTIME_DIR=%q PATH=%q:$PATH exec podman "$@"\n' "$folder" "$folder/run" "$prefix/bin" \
  > "$folder/bin/podman"
chmod +x "$folder/bin/podman"

# The image holds these Debian packages as this machine has them, and whatever they depend on.
packages=(base-files bash bsdutils coreutils curl dash default-jdk-headless diffutils findutils gcc git git-lfs grep
  gzip hostname iproute2 less libc-bin libc6-dev make mawk ncurses-base ncurses-bin nodejs npm openssh-client procps python3
  libstdc++6 python3-pip python3-venv sed socat tar util-linux vim zsh)
for program in java javac; do
  packages+=("$(dpkg -S "$(readlink -f "/usr/bin/$program")" | cut -d: -f1)")
done
wanted=$(apt-cache depends --recurse --installed --important "${packages[@]}" | grep '^[a-z0-9]' | sort -u)
installed=$(dpkg-query -W -f '${Package}\n' | sort -u)
{
  printf '%s\n' /bin /sbin /lib /lib64 /etc/{passwd,group,ld.so.cache}
  find /etc/alternatives /etc/java-* /usr/lib/node_modules 2> /dev/null || true
  find /usr/bin -lname '/etc/alternatives/*'
  # Node.js may come from no package, as on GitHub's runners, which have it in /usr/local.
  for program in node npm npx; do
    found=$(command -v "$program")
    printf '%s\n' "$found" "$(readlink -f "$found")"
  done
  find "$(dirname "$(readlink -f "$(command -v npm)")")/.." -print0 | xargs -0 realpath --no-symlinks
  comm -12 <(echo "$wanted") <(echo "$installed") | xargs dpkg -L | grep '^/' | sed -E 's#^/(s?bin|lib|lib64)/#/usr/\1/#'
} | grep -vE '^/(\.|usr/share/(doc|man|locale|info)/.*|.*/jmods/.*)$' | sort -u | cut -c2- |
  tar -C / --create --no-recursion --ignore-failed-read --warning=no-failed-read --files-from - |
  "$folder/bin/podman" --log-level=error import --quiet --change 'ENV FROM_IMAGE=yes' - localhost/realm-test > /dev/null
"$folder/bin/podman" --log-level=error image inspect --format '{{index .RepoDigests 0}}' localhost/realm-test
