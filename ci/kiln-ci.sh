#!/usr/bin/env bash
# What the GitHub Action and the GitLab template do. docs/guides/golden-images.md lists the settings.
#
#   build    build the image from the committed lock
#   publish  upload what build wrote, under the tag that the pipeline runs for
#   push     build the image, sign it and put it into a registry, under that tag
#   update   move the lock and, if it moved and builds, open a change for it
# A trace would print the secrets.
set +x -euo pipefail
shopt -s inherit_errexit

file=${KILN_FILE:-cluster.yaml}
lock=$(dirname -- "$file")/kiln.lock
output=${KILN_OUTPUT:-out}
branch=${KILN_BRANCH:-kiln/update-lock}
IFS=', ' read -ra arches <<<"${KILN_ARCH:-amd64}"
read -ra build_args <<<"${KILN_BUILD_ARGS:-}"
export KILN_CACHE=${KILN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kiln}

# The token goes to GitHub or GitLab, and to nothing else that this script starts.
token=${KILN_TOKEN:-}
unset KILN_TOKEN
# These go to kiln push alone.
password=${KILN_REGISTRY_PASSWORD:-} signing_key=${KILN_SIGNING_KEY:-} key_password=${COSIGN_PASSWORD:-}
unset KILN_REGISTRY_PASSWORD KILN_SIGNING_KEY COSIGN_PASSWORD

bot_name="Kiln"
bot_email="kiln@ci.invalid"
title="Update $(realpath -ms --relative-to=. -- "$lock")"

say() { echo "kiln-ci: $*" >&2; }
die() { say "$@" && exit 1; }
misuse() { say "$@" && exit 2; }

# find_kiln sets program. A lock is tied to the release that wrote it, so that one is the default.
find_kiln() {
  program=${KILN_PROGRAM:-}
  [ -z "$program" ] || return 0
  local version=${KILN_VERSION:-}
  if [ -z "$version" ] && [ -f "$lock" ]; then
    version=$(sed -n 's/^kiln: *//p' "$lock" | tr -d '"\r')
  fi
  case $version in
  '') version=latest ;;
  devel | *+dirty) misuse "$lock was written by a Kiln that is no release ($version); lock with one from go install, or set KILN_VERSION or KILN_PROGRAM" ;;
  [0-9]*.*) version=v$version ;;
  esac
  local bin
  bin=$(realpath -m -- "$KILN_CACHE/v1/ci/$version")
  program=$bin/kiln
  # A name such as latest moves, so only a full version is kept.
  if [[ ! -x $program || $version != v*.*.* ]]; then
    say "installing Kiln $version"
    GOBIN=$bin CGO_ENABLED=0 go install -trimpath "github.com/kiln/kiln/cmd/kiln@$version"
  fi
  # A prune goes by this time.
  touch -c -- "$program"
}

kiln() { "$program" --file "$file" "$@"; }

cluster_name() { kiln config | sed -n 's/^name: //p' | tr -d '"'; }

find_lock() {
  locked=(--locked)
  if [ ! -f "$lock" ]; then
    say "there is no $lock, so this build takes the newest packages; commit the one that it writes"
    locked=()
  fi
}

build() {
  local name arch
  name=$(cluster_name)
  find_lock
  for arch in "${arches[@]}"; do
    # A release has no folders, so the names must differ. The name never reaches the image.
    kiln build "${locked[@]}" --arch "$arch" --format "${KILN_FORMAT:-qcow2}" \
      --set "name=$name-$arch" --output "$output/$arch" "${build_args[@]}"
  done
}

# pem NAME VALUE prints a variable that holds either PEM or, as GitLab's file variables do, a path.
pem() {
  if [[ $2 == *-----BEGIN* ]]; then
    printf '%s\n' "$2"
  elif [ -f "$2" ]; then
    printf '%s\n' "$(<"$2")"
  else
    misuse "$1 holds neither PEM nor the path of a file"
  fi
}

# naming_variables runs a command whose errors name push's pipes, and names the variables behind them instead.
naming_variables() {
  local line
  { "$@" 2>&1 >&6 | while IFS= read -r line || [ -n "$line" ]; do
    line=${line//\/dev\/fd\/3/KILN_SIGNING_KEY}
    line=${line//\/dev\/fd\/4/KILN_REGISTRY_PASSWORD}
    printf '%s\n' "${line//\/dev\/fd\/5/KILN_REGISTRY_CA}" >&2
  done; } 6>&1
}

# The key and the password reach kiln through pipes, so they are on no command line and on no disk.
push() {
  local repository=${KILN_REPOSITORY:-} tag=${KILN_TAG:-${CI_COMMIT_TAG:-}} username=${KILN_REGISTRY_USERNAME:-} ca='' flags=() reference
  if [[ -z $tag && ${GITHUB_REF:-} == refs/tags/* ]]; then tag=${GITHUB_REF#refs/tags/}; fi
  local lacks=()
  [[ $repository == */* && ${repository#*/} != *[:@]* ]] || lacks+=("set KILN_REPOSITORY to REGISTRY/NAME, with no https:// and no tag")
  [ -n "$tag" ] || lacks+=("set KILN_TAG, or use a pipeline that runs for a tag")
  # A secret that a job may not read is empty, and must not lead to an unsigned image.
  [ -n "$signing_key" ] || lacks+=("set KILN_SIGNING_KEY to the key from cosign generate-key-pair, and COSIGN_PASSWORD to its password")
  [ "${username:+set}" = "${password:+set}" ] || lacks+=("set both KILN_REGISTRY_USERNAME and KILN_REGISTRY_PASSWORD, or neither to use docker login's")
  [ ${#lacks[@]} = 0 ] || misuse "push lacks settings:$(printf '\n  %s' "${lacks[@]}")"
  signing_key=$(pem KILN_SIGNING_KEY "$signing_key")
  [ -z "$username" ] || flags+=(--username "$username" --password-file /dev/fd/4)
  if [ -n "${KILN_REGISTRY_CA:-}" ]; then
    ca=$(pem KILN_REGISTRY_CA "$KILN_REGISTRY_CA")
    flags+=(--ca /dev/fd/5)
  fi
  find_kiln
  find_lock
  reference=$(COSIGN_PASSWORD=$key_password naming_variables kiln push "${locked[@]}" --arch "$(IFS=, && echo "${arches[*]}")" --key /dev/fd/3 \
    "${flags[@]}" "${build_args[@]}" "$repository:$tag" 3< <(printf '%s\n' "$signing_key") 4< <(printf %s "$password") 5< <(printf '%s\n' "$ca"))
  echo "$reference"
  [ -z "${GITHUB_OUTPUT:-}" ] || echo "reference=$reference" >>"$GITHUB_OUTPUT"
}

# find_forge sets where the repository and its API are, from the pipeline's own variables.
find_forge() {
  command -v jq >/dev/null || die "jq is not installed; add it to the runner's image"
  if [ "${GITHUB_ACTIONS:-}" = true ]; then
    forge=github server=$GITHUB_SERVER_URL repository=$GITHUB_REPOSITORY api=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY
    git_user=x-access-token header="Authorization: Bearer $token" base='' tag=''
    case $GITHUB_REF in
    refs/heads/*) base=${GITHUB_REF#refs/heads/} ;;
    refs/tags/*) tag=${GITHUB_REF#refs/tags/} ;;
    esac
  elif [ "${GITLAB_CI:-}" = true ]; then
    forge=gitlab server=$CI_SERVER_URL repository=$CI_PROJECT_PATH api=$CI_API_V4_URL/projects/$CI_PROJECT_ID
    git_user=oauth2 header="PRIVATE-TOKEN: $token" base=${CI_COMMIT_BRANCH:-} tag=${CI_COMMIT_TAG:-}
  else
    misuse "this is neither GitHub Actions nor GitLab CI; elsewhere use only the tasks build and push"
  fi
}

# call METHOD URL [CURL ARGS] prints the answer. The token stays off command lines, which all users can read.
call() {
  local method=$1 url=$2 answer
  shift 2
  answer=$(curl --silent --show-error --fail-with-body --globoff --connect-timeout 30 --speed-limit 1 --speed-time 300 \
    --request "$method" --header @<(echo "$header") "$@" "$url") ||
    die "$method $url failed: ${answer:0:500}; check the token's rights, then run the job again"
  printf '%s\n' "$answer"
}

# send METHOD URL JQ-ARGS sends the object that jq makes.
send() { call "$1" "$2" --header 'Content-Type: application/json' --data-binary "$(jq -nc "${@:3}")"; }

escape() { jq -rn --arg text "$1" '$text | @uri'; }

publish() {
  find_forge
  [ -n "$tag" ] || misuse "publish needs a pipeline that runs for a tag; push one"
  # Only what SHA256SUMS lists is published, and the sums go last, so that they vouch for a whole set.
  local arch name files=()
  for arch in "${arches[@]}"; do
    (cd -- "$output/$arch" && sha256sum --check --strict --quiet SHA256SUMS) ||
      die "$output/$arch is not a whole build; run the task build first"
    while read -r _ name; do files+=("$output/$arch/$name"); done <"$output/$arch/SHA256SUMS"
  done
  for arch in "${arches[@]}"; do cat -- "$output/$arch/SHA256SUMS"; done >"$output/SHA256SUMS"
  "publish_$forge" "${files[@]}" "$output/SHA256SUMS"
}

# A release stays a draft until it is whole. A second run finishes it, and never replaces a file.
publish_github() {
  [ -n "$token" ] || misuse "publish needs a token that may write contents; set KILN_TOKEN"
  local note="Images built by Kiln." release path asset sum
  release=$(call GET "$api/releases?per_page=100" | jq -c --arg tag "$tag" 'first(.[] | select(.tag_name == $tag))')
  # shellcheck disable=SC2016 # jq's variables
  [ -n "$release" ] || release=$(send POST "$api/releases" --arg tag "$tag" --arg note "$note" '{tag_name: $tag, body: $note, draft: true}')
  for path; do
    asset=$(jq -c --arg name "${path##*/}" '.assets[] | select(.name == $name)' <<<"$release")
    if [ "$(jq -r .state <<<"$asset")" = uploaded ]; then
      sum=$(sha256sum <"$path")
      [ "$(jq -r .digest <<<"$asset")" = "sha256:${sum%% *}" ] || die "the release $tag has another ${path##*/}; publish under a new tag, or delete that file"
      continue
    fi
    [ -z "$asset" ] || call DELETE "$api/releases/assets/$(jq -r .id <<<"$asset")" >/dev/null
    say "uploading ${path##*/}"
    call POST "$(jq -r '.upload_url | sub("\\{.*"; "")' <<<"$release")?name=$(escape "${path##*/}")" \
      --header 'Content-Type: application/octet-stream' --upload-file "$path" >/dev/null
  done
  # Someone else's draft is theirs to publish.
  if [ "$(jq -r 'select(.draft) | .body' <<<"$release")" = "$note" ]; then
    release=$(send PATCH "$api/releases/$(jq -r .id <<<"$release")" '{draft: false}')
  fi
  jq -r .html_url <<<"$release"
}

publish_gitlab() {
  local path package header="JOB-TOKEN: $CI_JOB_TOKEN"
  find_kiln
  package=$api/packages/generic/$(cluster_name)/$(escape "$tag")
  for path; do
    say "uploading ${path##*/}"
    call PUT "$package/$(escape "${path##*/}")" --upload-file "$path" >/dev/null
  done
  echo "$package/"
}

# remote runs git with the token in place of any that the checkout left behind.
remote() {
  local key="http.$server/.extraHeader"
  GIT_TERMINAL_PROMPT=0 GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=$key GIT_CONFIG_VALUE_0='' GIT_CONFIG_KEY_1=$key \
    GIT_CONFIG_VALUE_1="Authorization: Basic $(printf %s "$git_user:$token" | base64 -w0)" git "$@"
}

update() {
  find_forge
  [ -n "$base" ] || misuse "update needs a pipeline that runs for a branch; schedule it on the default one"
  [ "$base" != "$branch" ] || misuse "KILN_BRANCH is the branch that this pipeline runs for; name another"
  [ -n "$token" ] || misuse "update needs a token that may push and open changes; set KILN_TOKEN"
  local arch moved
  moved=$(
    kiln lock --update --arch "${arches[0]}"
    for arch in "${arches[@]:1}"; do kiln lock --arch "$arch"; done
  )
  if [ "$(git hash-object -- "$lock")" = "$(git rev-parse --quiet --verify "HEAD:./$(realpath --relative-to=. -- "$lock")")" ]; then
    say "$lock is up to date"
    return
  fi
  # A change that a pipeline opens may start no pipeline of its own.
  build >&2
  # A description is limited to 64 KiB.
  local description
  description=$(printf 'The image builds from this lock. What moved:\n\n' && sed -n '1,300s/^/    /p; 301s/.*/    .../p' <<<"$moved" | cut -c -200)
  push_lock "$description"
  "propose_$forge" "$description"
}

# push_lock makes the branch one commit on HEAD that changes the lock alone. The checkout stays as it is.
push_lock() {
  local url=$server/$repository.git old tree commit index
  index=$(git rev-parse --absolute-git-dir)/kiln-ci-index
  tree=$(export GIT_INDEX_FILE=$index && git read-tree HEAD && git add --force -- "$lock" && git write-tree)
  rm -f -- "$index"
  old=$(remote ls-remote "$url" "refs/heads/$branch" | cut -f1)
  if [ -n "$old" ]; then
    remote fetch --quiet --no-tags "$url" "refs/heads/$branch"
    [ "$(git log -1 --format=%ce "$old")" = "$bot_email" ] ||
      die "the branch $branch has someone else's commit, which this would discard; merge or delete the branch"
    [ "$(git rev-parse "$old^{tree}")" != "$tree" ] || return 0
  fi
  commit=$(GIT_AUTHOR_NAME=$bot_name GIT_AUTHOR_EMAIL=$bot_email GIT_COMMITTER_NAME=$bot_name GIT_COMMITTER_EMAIL=$bot_email \
    git commit-tree -p HEAD -m "$title" -m "$1" "$tree")
  remote push --quiet --force-with-lease="refs/heads/$branch:$old" "$url" "$commit:refs/heads/$branch"
}

# shellcheck disable=SC2016 # jq's variables
propose_github() {
  local number
  number=$(call GET "$api/pulls?state=open&head=$(escape "${repository%%/*}:$branch")" | jq -r '.[0].number // empty')
  if [ -n "$number" ]; then
    send PATCH "$api/pulls/$number" --arg body "$1" '{$body}'
  else
    send POST "$api/pulls" --arg title "$title" --arg body "$1" --arg head "$branch" --arg base "$base" '{$title, $body, $head, $base}'
  fi | jq -r .html_url
}

# shellcheck disable=SC2016 # jq's variables
propose_gitlab() {
  local number
  number=$(call GET "$api/merge_requests?state=opened&source_branch=$(escape "$branch")" | jq -r '.[0].iid // empty')
  if [ -n "$number" ]; then
    send PUT "$api/merge_requests/$number" --arg description "$1" '{$description}'
  else
    send POST "$api/merge_requests" --arg title "$title" --arg description "$1" --arg source_branch "$branch" --arg target_branch "$base" \
      '{$title, $description, $source_branch, $target_branch, remove_source_branch: true}'
  fi | jq -r .web_url
}

for arch in "${arches[@]}"; do
  [[ $arch == amd64 || $arch == arm64 ]] || misuse "\"$arch\" is not an architecture; use amd64, arm64 or both"
done
case ${1:-} in
build | update)
  find_kiln
  "$1"
  ;;
publish | push) "$1" ;;
*) misuse "\"${1:-}\" is not a task; use build, publish, push or update" ;;
esac
