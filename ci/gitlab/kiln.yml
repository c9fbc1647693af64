# Include this in .gitlab-ci.yml. It builds on every push, publishes on a tag,
# and in a scheduled pipeline opens a merge request that moves the lock.
spec:
  inputs:
    stage:
      description: The stage of Kiln's jobs, which must be one of the pipeline's stages
      default: test
---
variables:
  # The release of Kiln that the script comes from. Set it to pin the script.
  KILN_CI_VERSION: latest
  KILN_OUTPUT: out

.kiln:
  image: golang:1.26
  stage: $[[ inputs.stage ]]
  needs: []
  variables:
    KILN_CACHE: $CI_PROJECT_DIR/.kiln-cache
  cache:
    key: kiln
    paths: [.kiln-cache]
  before_script:
    - module=$(cd / && go list -m "github.com/kiln/kiln@$KILN_CI_VERSION" | tr ' ' @)
    - (cd / && go mod download "$module")
    - script=$(go env GOMODCACHE)/$module/ci/kiln-ci.sh

kiln:build:
  extends: .kiln
  rules:
    # A merge request's own pipeline has no branch, so a push builds once.
    - if: $CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_BRANCH
  script:
    - bash "$script" build
  # Disks are larger than GitLab's default limit on artifacts.
  artifacts:
    paths: ["$KILN_OUTPUT/*/SHA256SUMS", "$KILN_OUTPUT/*/*.json"]

kiln:publish:
  extends: .kiln
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_TAG
  script:
    - &jq command -v jq || { apt-get update -qq && apt-get install -y -qq jq; }
    - bash "$script" build
    - bash "$script" publish

# It runs once the project has the variable KILN_REPOSITORY.
kiln:push:
  extends: .kiln
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_TAG && $KILN_REPOSITORY
  script:
    - bash "$script" push

kiln:update:
  extends: .kiln
  resource_group: kiln-update
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH
  script:
    - *jq
    - bash "$script" update
