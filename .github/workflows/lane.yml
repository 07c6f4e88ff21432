# Runs a lane, or test lines, in shards on each kind of GPU, and gives one verdict.
# docs/how-to/github-actions.md shows how to call it. Its steps are the scripts in .github/lane.
name: Lane

on:
  workflow_call:
    inputs:
      shardwatch:
        description: OWNER/REPOSITORY@REVISION of shardwatch, as in the `uses` that calls this workflow.
        type: string
        required: true
      gpus:
        description: >-
          A JSON object from a name for each kind of GPU to its Linux runners' label or labels,
          such as {"h100": ["self-hosted", "h100"]}. A label `ARM64` gets the binary for aarch64.
        type: string
        required: true
      lines:
        description: Test lines, one on each line. Without any, the lane's own tests run.
        type: string
        default: ""
      lane:
        description: A lane in ci-config.toml. With `lines`, it gives its limits, rules and devices.
        type: string
        default: ""
      shards:
        description: How many shards on each kind of GPU.
        type: number
        default: 1
      options:
        description: Options for `run` or `ci`, such as --retries 1.
        type: string
        default: ""
      setup:
        description: A bash script that runs before the tests, in the same shell. It may install, build and export.
        type: string
        default: ""
      artifact:
        description: An artifact of this run whose tar files are unpacked into the checkout first.
        type: string
        default: ""
      container:
        description: An image for the shards to run in, with every GPU of the runner.
        type: string
        default: ""
      container-options:
        type: string
        default: --gpus all --init
      submodules:
        description: As for actions/checkout.
        type: string
        default: "false"
      timeout-minutes:
        description: For each shard's job. In a container, five minutes less than this takes the place of lane-timeout.
        type: number
        default: 120
      name:
        description: Tells this call's artifacts and timings from those of another call.
        type: string
        default: gpu
    secrets:
      shardwatch-token:
        description: Reads shardwatch's repository, if that is private.
        required: false

permissions:
  contents: read

# Inputs reach the scripts as variables, so that none is pasted into shell code.
env:
  LANE_GPUS: ${{ inputs.gpus }}
  LANE_LINES: ${{ inputs.lines }}
  LANE_SHARDS: ${{ inputs.shards }}

defaults:
  run:
    shell: bash

jobs:
  # "Re-run failed jobs" keeps this job's outputs. "Re-run all jobs" gives new ones, and so starts afresh.
  prepare:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
      prefix: ${{ inputs.name }}-${{ github.run_attempt }}
    steps:
      - id: source
        env:
          SOURCE: ${{ inputs.shardwatch }}
        run: printf 'repository=%s\nrevision=%s\n' "${SOURCE%%@*}" "${SOURCE#*@}" >>"$GITHUB_OUTPUT"
      - id: checkout
        uses: actions/checkout@v6
        with:
          repository: ${{ steps.source.outputs.repository }}
          ref: ${{ steps.source.outputs.revision }}
          token: ${{ secrets.shardwatch-token || github.token }}
          persist-credentials: false
      - id: matrix
        run: .github/lane/matrix >>"$GITHUB_OUTPUT"
      - id: binaries
        uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/lane/bin
          key: shardwatch-${{ steps.checkout.outputs.commit }}-${{ steps.matrix.outputs.architectures }}
      - if: steps.binaries.outputs.cache-hit != 'true'
        env:
          ARCHITECTURES: ${{ steps.matrix.outputs.architectures }}
        run: .github/lane/build
      # Fetched once and handed on: two jobs of one run can restore different caches, and would split differently.
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/lane/timings
          key: timings/${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: timings/${{ inputs.name }}/
      # An artifact forgets which files are executable, and a tar file does not.
      - run: cp .github/lane/* "$RUNNER_TEMP/lane" && tar --create --file lane.tar --directory "$RUNNER_TEMP" lane
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.name }}-${{ github.run_attempt }}-tools
          path: lane.tar

  shard:
    name: ${{ matrix.gpu }} ${{ matrix.shard }}/${{ inputs.shards }}
    needs: prepare
    runs-on: ${{ matrix.labels }}
    container:
      image: ${{ inputs.container }}
      options: ${{ inputs.container-options }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.prepare.outputs.matrix) }}
    steps:
      - id: began
        run: echo "seconds=$(date +%s)" >>"$GITHUB_OUTPUT"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          submodules: ${{ inputs.submodules }}
      - uses: actions/download-artifact@v8
        with:
          name: ${{ needs.prepare.outputs.prefix }}-tools
          path: ${{ runner.temp }}
      - run: tar --extract --file "$RUNNER_TEMP/lane.tar" --directory "$RUNNER_TEMP"
      - if: inputs.artifact != ''
        uses: actions/download-artifact@v8
        with:
          name: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/lane/built
      # In a first attempt this matches nothing, and every test runs.
      - uses: actions/download-artifact@v8
        with:
          pattern: ${{ needs.prepare.outputs.prefix }}-shard-${{ matrix.shard }}-on-${{ matrix.gpu }}-attempt-*
          path: ${{ runner.temp }}/lane/earlier
          merge-multiple: true
      # GitHub signals only a step's top process.
      - run: exec "$RUNNER_TEMP/lane/shard"
        env:
          LANE_GPU: ${{ matrix.gpu }}
          LANE_SHARD: ${{ matrix.shard }}
          LANE_NAME: ${{ inputs.lane }}
          LANE_OPTIONS: ${{ inputs.options }}
          LANE_SETUP: ${{ inputs.setup }}
          LANE_CONTAINER: ${{ inputs.container }}
          LANE_BEGAN: ${{ steps.began.outputs.seconds }}
          LANE_MINUTES: ${{ inputs.timeout-minutes }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: ${{ needs.prepare.outputs.prefix }}-shard-${{ matrix.shard }}-on-${{ matrix.gpu }}-attempt-${{ github.run_attempt }}
          path: ${{ runner.temp }}/lane/reports
          include-hidden-files: true

  # The one job to require: it fails if any shard was red, killed or missing.
  verdict:
    needs: [prepare, shard]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: ${{ needs.prepare.outputs.prefix }}-tools
          path: ${{ runner.temp }}
      - run: tar --extract --file "$RUNNER_TEMP/lane.tar" --directory "$RUNNER_TEMP"
      - uses: actions/download-artifact@v8
        with:
          pattern: ${{ needs.prepare.outputs.prefix }}-shard-*
          path: ${{ runner.temp }}/lane/earlier
          merge-multiple: true
      - run: '"$RUNNER_TEMP/lane/verdict"'
        env:
          LANE_SHARD_JOBS: ${{ needs.shard.result }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.name }}-report-${{ github.run_attempt }}
          path: ${{ runner.temp }}/lane/reports
          include-hidden-files: true
      # A lane that stays red is balanced too.
      - if: always()
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/lane/timings
          key: timings/${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}
