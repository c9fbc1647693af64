# Copy this to .github/workflows/image.yml, and replace each @main by a release or a commit.
name: Image

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    if: github.event_name == 'pull_request' || github.event_name == 'push' && github.ref_type == 'branch'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: kiln/kiln/ci/github@main
      - uses: actions/upload-artifact@v7
        with: {name: image, path: out, compression-level: 0, retention-days: 7}

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: kiln/kiln/ci/github@main
        with: {task: publish}

  # It runs once the repository has the variable KILN_REPOSITORY.
  push:
    if: github.event_name == 'push' && github.ref_type == 'tag' && vars.KILN_REPOSITORY != ''
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: kiln/kiln/ci/github@main
        with:
          task: push
          repository: ${{ vars.KILN_REPOSITORY }}
          registry-username: ${{ vars.KILN_REGISTRY_USERNAME }}
          registry-password: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          signing-key: ${{ secrets.KILN_SIGNING_KEY }}
          signing-key-password: ${{ secrets.COSIGN_PASSWORD }}

  update:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    concurrency: kiln-update
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: kiln/kiln/ci/github@main
        with: {task: update}
