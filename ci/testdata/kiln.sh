#!/usr/bin/env bash
# Stands in for kiln, so that these tests take seconds. test/e2e runs the script with the real one.
set -eu
[ -z "${KILN_TOKEN:-}" ] || { echo "the token reached kiln" >&2 && exit 1; }
[ -z "${KILN_SIGNING_KEY:-}${KILN_REGISTRY_PASSWORD:-}" ] || { echo "a secret is in kiln's environment" >&2 && exit 1; }
[ -z "${COSIGN_PASSWORD:-}" ] || [ "$3" = push ] || { echo "the key's password reached kiln $3" >&2 && exit 1; }
echo "$*" >>"$HOME/calls"
lock=$(dirname "$2")/kiln.lock verb=$3
while [ $# -gt 0 ]; do
  case $1 in
  --output) output=$2 ;;
  --key | --password-file | --ca) cat "$2" >"$HOME/${1#--}" ;;
  --set) name=${2#name=} ;;
  esac
  last=$1
  shift
done
case $verb in
config) printf 'apiVersion: kiln/v1\nname: demo\n' ;;
lock)
  if [ -n "${MOVED:-}" ] && ! grep -qF -- "$MOVED" "$lock"; then
    echo "$MOVED" | tee -a "$lock"
  fi
  ;;
push)
  [ -z "${BUILD_FAILS:-}" ] || { echo "kiln: /dev/fd/3: the password does not open this key" >&2 && exit 1; }
  echo "$COSIGN_PASSWORD" >"$HOME/key-password"
  echo "$last@sha256:1234"
  ;;
build)
  [ -z "${BUILD_FAILS:-}" ] || exit 1
  mkdir -p "$output"
  cat "$lock" - <<<"$name" >"$output/$name.qcow2" || true
  (cd "$output" && sha256sum "$name.qcow2" >SHA256SUMS)
  ;;
esac
