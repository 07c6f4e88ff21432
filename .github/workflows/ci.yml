name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # The cases need Debian 12's packages, root, and the right to trace and to make namespaces.
    container:
      image: rust:1.95-bookworm
      options: --init --privileged
    timeout-minutes: 60
    steps:
      - run: rustup component add clippy rustfmt && apt-get update && apt-get install --yes python3-pip
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: exec bash .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-latest, macos-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: cargo test --workspace --locked
      - uses: ./.github/actions/shardwatch
        with:
          lane: gpu
