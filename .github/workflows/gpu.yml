# The gpu lane as plan → matrix → merge. Set the repository variable GPU_RUNNER to the label of a runner with a GPU.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Fetched once and handed on: two jobs of one run can restore different caches, and would split differently.
      - uses: actions/cache/restore@v4
        with:
          path: plan/timings.json
          key: timings-gpu-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: timings-gpu-
      - uses: ./.github/actions/shardwatch
        with:
          command: ""
      - id: plan
        run: |
          mkdir -p plan
          test -f plan/timings.json || echo '{"format": 1, "seconds": {}}' >plan/timings.json
          matrix=$(shardwatch plan --lane gpu --shards 2 --timings plan/timings.json --format github)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: plan
          path: plan/timings.json
          overwrite: true

  shard:
    needs: plan
    runs-on: ${{ vars.GPU_RUNNER || 'ubuntu-latest' }}
    # Above the lane's lane-timeout of 20m plus the installation, so that shardwatch ends the run and not GitHub.
    timeout-minutes: 35
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: plan
          path: plan
      - uses: ./.github/actions/shardwatch
        with:
          lane: gpu
          shard: ${{ matrix.shard }}
          timings: plan/timings.json
      - if: always()
        uses: actions/upload-artifact@v4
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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: downloaded
      - uses: ./.github/actions/shardwatch
        with:
          command: merge
          arguments: |
            downloaded
            --out=ci-reports/gpu
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: ci-reports/gpu
          overwrite: true
      - run: mkdir -p plan && cp ci-reports/gpu/timings.json plan/
      - uses: actions/cache/save@v4
        with:
          path: plan/timings.json
          key: timings-gpu-${{ github.run_id }}-${{ github.run_attempt }}
