# This repository's gpu lane. Set the repository variable GPU_RUNNER to the label of a runner with a GPU.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Only this job needs a toolchain. What it builds starts on no older system than its own.
  build:
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-nextest
      - run: |
          mkdir build
          cargo nextest archive --locked --package shardwatch-gpu-probes --archive-file build/tests.tar.zst
          tar --create --file build.tar build
      - uses: actions/upload-artifact@v7
        with:
          name: build
          path: build.tar
          overwrite: true

  lane:
    needs: build
    uses: ./.github/workflows/lane.yml
    with:
      shardwatch: ${{ github.repository }}@${{ github.sha }}
      gpus: '{"gpu": "${{ vars.GPU_RUNNER || ''ubuntu-latest'' }}"}'
      lane: gpu-archive
      artifact: build
      shards: 2
      timeout-minutes: 30
      # With this, the probes' tests fail if they find no GPU.
      setup: export GPU_RUNNER=${{ vars.GPU_RUNNER != '' && 'yes' || '' }}
