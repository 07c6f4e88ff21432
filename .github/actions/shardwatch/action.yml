name: shardwatch
description: Builds shardwatch from this action's own revision, puts it on the PATH, and runs one command with it.

inputs:
  command:
    description: A shardwatch command, such as ci, plan or merge. Leave it empty only to install.
    default: ci
  lane:
    description: The lane in ci-config.toml. Optional if there is only one.
    default: ""
  shard:
    description: K/N, usually from the job's matrix.
    default: ""
  timings:
    description: A timings.json. It need not be there, as on the first run.
    default: ""
  arguments:
    description: Further arguments, one on each line.
    default: ""
  working-directory:
    description: Where to run.
    default: .

runs:
  using: composite
  steps:
    - name: Install shardwatch, unless the job already has it
      shell: bash
      run: |
        if ! command -v shardwatch >/dev/null; then
          # The caller's rust-toolchain.toml, cargo settings and flags are for the caller's code.
          cd "$GITHUB_ACTION_PATH/../../.."
          unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_TARGET CARGO_TARGET_DIR
          if command -v rustup >/dev/null; then
            RUSTUP_TOOLCHAIN=$(sed -n 's/^rust-version = "\(.*\)".*/\1/p' Cargo.toml)
            export RUSTUP_TOOLCHAIN
            rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          fi
          cargo install --locked --path xtask --root "$RUNNER_TEMP/shardwatch"
          echo "$RUNNER_TEMP/shardwatch/bin" >>"$GITHUB_PATH"
        fi
    - name: Run shardwatch
      if: inputs.command != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs arrive as variables, so that none is ever read as shell code.
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_LANE: ${{ inputs.lane }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_TIMINGS: ${{ inputs.timings }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: |
        words=("$INPUT_COMMAND")
        if [ -n "$INPUT_LANE" ]; then words+=("--lane=$INPUT_LANE"); fi
        if [ -n "$INPUT_SHARD" ]; then words+=("--shard=$INPUT_SHARD"); fi
        if [ -n "$INPUT_TIMINGS" ]; then words+=("--timings=$INPUT_TIMINGS"); fi
        while IFS= read -r word; do
          if [ -n "$word" ]; then words+=("$word"); fi
        done <<<"$INPUT_ARGUMENTS"
        # On Windows, bash would rewrite each word that looks like a Unix path. Only ours are excepted, since tests inherit this.
        for word in "${words[@]}"; do
          if [[ $RUNNER_OS == Windows && $word == */* ]]; then export MSYS2_ARG_CONV_EXCL=${MSYS2_ARG_CONV_EXCL:+$MSYS2_ARG_CONV_EXCL;}$word; fi
        done
        # GitHub signals only a step's top process, so cancelling reaches shardwatch only through exec.
        exec shardwatch "${words[@]}"
