name: Kiln
description: Build, publish or push a Kubernetes node image, or open a pull request that moves its lock

inputs:
  task:
    description: build, publish (build, then attach the files to the tag's release), push (sign the image and put it into a registry) or update
    default: build
  file:
    description: The manifest
    default: cluster.yaml
  format:
    description: Disk formats, separated by commas
    default: qcow2
  arch:
    description: amd64, arm64 or both
    default: amd64
  output:
    description: The folder to write to, which gets a folder for each architecture
    default: out
  build-args:
    description: More flags for kiln build and kiln push, separated by spaces
    default: ""
  version:
    description: The release of Kiln; by default the one that wrote the lock
    default: ""
  branch:
    description: The branch that update pushes to
    default: kiln/update-lock
  token:
    description: Lets publish write the release, and update push and open a pull request
    default: ${{ github.token }}
  repository:
    description: Where push puts the image, as REGISTRY/NAME
    default: ""
  tag:
    description: The image's tag; by default the Git tag that the workflow runs for
    default: ""
  registry-username:
    description: The registry's login; by default the one that docker login stored
    default: ""
  registry-password:
    description: That login's password, from a secret
    default: ""
  registry-ca:
    description: The CA of the registry's certificate, as PEM or a path
    default: ""
  signing-key:
    description: The private key that push signs with, from a secret
    default: ""
  signing-key-password:
    description: That key's password, from a secret
    default: ""

outputs:
  reference:
    description: What push wrote, with its digest
    value: ${{ steps.kiln.outputs.reference }}

runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        cache: false
    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/kiln-cache
        key: kiln-${{ runner.arch }}-${{ hashFiles('**/kiln.lock') }}-${{ inputs.task == 'update' && github.run_id || hashFiles(inputs.file) }}
        restore-keys: |
          kiln-${{ runner.arch }}-${{ hashFiles('**/kiln.lock') }}-
          kiln-${{ runner.arch }}-
    - id: kiln
      shell: bash
      env:
        TASK: ${{ inputs.task }}
        KILN_FILE: ${{ inputs.file }}
        KILN_FORMAT: ${{ inputs.format }}
        KILN_ARCH: ${{ inputs.arch }}
        KILN_OUTPUT: ${{ inputs.output }}
        KILN_BUILD_ARGS: ${{ inputs.build-args }}
        KILN_VERSION: ${{ inputs.version }}
        KILN_BRANCH: ${{ inputs.branch }}
        KILN_TOKEN: ${{ inputs.token }}
        KILN_REPOSITORY: ${{ inputs.repository }}
        KILN_TAG: ${{ inputs.tag }}
        KILN_REGISTRY_USERNAME: ${{ inputs.registry-username }}
        KILN_REGISTRY_PASSWORD: ${{ inputs.registry-password }}
        KILN_REGISTRY_CA: ${{ inputs.registry-ca }}
        KILN_SIGNING_KEY: ${{ inputs.signing-key }}
        COSIGN_PASSWORD: ${{ inputs.signing-key-password }}
        KILN_CACHE: ${{ runner.temp }}/kiln-cache
      run: |
        script=$GITHUB_ACTION_PATH/../kiln-ci.sh
        if [ "$TASK" = publish ]; then bash "$script" build; fi
        bash "$script" "$TASK"
