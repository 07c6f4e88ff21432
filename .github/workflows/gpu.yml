# The gpu lane as build → plan → matrix → merge. Set the repository variable GPU_RUNNER to the label of a runner with a GPU.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Only this job needs a toolchain. For CMake, GoogleTest, Catch2 or doctest, build into `build` in place of the archive.
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/shardwatch
        with:
          command: ""
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-nextest
      - name: Build the tests
        run: |
          mkdir -p build/bin
          cargo nextest archive --locked --package shardwatch-gpu-probes --archive-file build/tests.tar.zst
      # An artifact forgets which files are executable, and a tar file does not.
      - run: cp "$(command -v shardwatch)" build/bin/ && tar --create --file build.tar build
      - uses: actions/upload-artifact@v7
        with:
          name: build
          path: build.tar
          overwrite: true

  plan:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Fetched once and handed on: two jobs of one run can restore different caches, and would split differently.
      - uses: actions/cache/restore@v5
        with:
          path: plan/timings.json
          key: timings-gpu-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: timings-gpu-
      - uses: actions/download-artifact@v8
        with:
          name: build
      - run: tar --extract --file build.tar && echo "$PWD/build/bin" >>"$GITHUB_PATH"
      - id: plan
        run: |
          mkdir -p plan
          test -f plan/timings.json || echo '{"format": 1, "seconds": {}}' >plan/timings.json
          matrix=$(shardwatch plan --lane gpu-archive --shards 2 --timings plan/timings.json --format github)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: plan/timings.json
          overwrite: true

  shard:
    needs: plan
    runs-on: ${{ vars.GPU_RUNNER || 'ubuntu-latest' }}
    # Above the lane's lane-timeout of 20m plus the downloads, so that shardwatch ends the run and not GitHub.
    timeout-minutes: 35
    env:
      # With this, the probes' tests fail if they find no GPU.
      GPU_RUNNER: ${{ vars.GPU_RUNNER }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: plan
          path: plan
      - uses: actions/download-artifact@v8
        with:
          name: build
      - run: tar --extract --file build.tar && echo "$PWD/build/bin" >>"$GITHUB_PATH"
      - uses: ./.github/actions/shardwatch
        with:
          arguments: --out=ci-reports/gpu
          lane: gpu-archive
          shard: ${{ matrix.shard }}
          timings: plan/timings.json
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.index }}
          path: ci-reports/gpu
          overwrite: true

  # The one job to require: it fails if any shard was red, killed or missing.
  merge:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: downloaded
      - uses: actions/download-artifact@v8
        with:
          name: build
      - run: tar --extract --file build.tar && echo "$PWD/build/bin" >>"$GITHUB_PATH"
      - uses: ./.github/actions/shardwatch
        with:
          command: merge
          arguments: |
            downloaded
            --out=ci-reports/gpu
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: ci-reports/gpu
          overwrite: true
      - run: mkdir -p plan && cp ci-reports/gpu/timings.json plan/
      - uses: actions/cache/save@v5
        with:
          path: plan/timings.json
          key: timings-gpu-${{ github.run_id }}-${{ github.run_attempt }}
