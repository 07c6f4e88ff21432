# Builds the wheel and the binary for a tag, and attaches them to a draft release. It publishes to no registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Linked against an old glibc and not statically, since the probes load the system's GPU drivers.
      - run: |
          python3 -m venv "$RUNNER_TEMP/build"
          "$RUNNER_TEMP/build/bin/pip" install 'maturin[zig]'
          PATH="$RUNNER_TEMP/build/bin:$PATH" maturin build --release --locked --zig --compatibility manylinux2014 --out dist
      - run: |
          python3 -m venv "$RUNNER_TEMP/try"
          "$RUNNER_TEMP/try/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/try/bin/shardwatch" --version
          tar -czf "dist/shardwatch-$(uname -m)-linux.tar.gz" LICENSE -C "$RUNNER_TEMP/try/bin" shardwatch
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.runner }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
