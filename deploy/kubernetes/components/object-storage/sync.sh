#!/bin/sh
# sync.sh FOLDER: keeps a folder of models equal to the rclone path $SOURCE.
#
# A bucket cannot rename a folder, so a version counts only while it holds an object named .ready,
# which is uploaded last. It then appears here whole, by one rename, and is never changed.
set -eu
cd "$1"

publish() {
  for marker in .mirror/*/*/.ready; do
    version=${marker#.mirror/}
    version=${version%/.ready}
    if [ ! -e "$marker" ] || [ -e "$version" ]; then continue; fi
    rm -rf .staged
    cp -al ".mirror/$version" .staged
    mkdir -p "${version%/*}"
    mv .staged "$version"
    echo "added $version"
  done
  for model in */; do
    if [ -e ".mirror/${model}labels.json" ]; then
      cmp -s ".mirror/${model}labels.json" "${model}labels.json" && continue
      cp ".mirror/${model}labels.json" .labels
      mv .labels "${model}labels.json"
    else
      rm -f "${model}labels.json"
    fi
  done
}

withdraw() {
  for version in */*/; do
    if [ ! -d "$version" ] || [ -e ".mirror/$version.ready" ]; then continue; fi
    rm -rf .staged
    mv "$version" .staged
    rm -rf .staged
    echo "removed ${version%/}"
    # The server takes a model's empty folder for a lost mount, and would go on serving it.
    model=${version%%/*}
    ls -d "./$model"/*/ >/dev/null 2>&1 || rm -rf "./$model"
  done
}

# One listing can see a marker and miss a file uploaded just before it. A second one cannot, so
# the markers are copied first and everything else afterwards.
mirror() {
  rclone sync "$SOURCE" .mirror --include '/*/*/.ready' &&
    rclone sync "$SOURCE" .mirror --exclude '/*/*/.ready'
}

trap 'exit 0' TERM INT
while :; do
  if ! mirror; then
    echo "cannot copy $SOURCE; the models stay as they are" >&2
  elif ! ls .mirror/*/*/.ready >/dev/null 2>&1; then
    echo "no version in $SOURCE has a .ready; the models stay as they are" >&2
  else
    publish
    withdraw
    touch .synced
  fi
  sleep "$SYNC_SECONDS" &
  wait $!
done
