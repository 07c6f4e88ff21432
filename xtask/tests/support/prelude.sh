# What bash runs before each of a case's commands.
ulimit -Sc 0
set -o pipefail

# await FILE: waits until the file is there.
await() {
  until test -e "$1"; do sleep 0.02; done
}

# await_text FILE TEXT: waits until the file holds the text.
await_text() {
  until grep -qsF -- "$2" "$1"; do sleep 0.02; done
}

# unprivileged COMMAND...: runs a command for which permissions and process limits hold, as they do not for root.
# Each case has a user id of its own, so that no other case's processes count against its limits.
unprivileged() {
  if test "$(id -u)" != 0; then
    "$@"
    return
  fi
  local user=$((50000 + $(cksum <<<"$CASE" | cut -d' ' -f1) % 10000))
  # That user may not be able to reach the build folder.
  mkdir -p "$CASE/../copy"
  cp -u "$(command -v shardwatch)" "$CASE/../copy/"
  chmod 755 "$CASE/.."
  chmod 777 "$CASE" "$TMPDIR"
  PATH=$CASE/../copy:$PATH setpriv --reuid $user --regid $user --clear-groups "$@"
}

# exits STATUS COMMAND...: runs a command that must exit with that status.
exits() {
  "${@:2}"
  local status=$?
  if test $status != "$1"; then
    echo "${*:2} exited with $status, not $1" >&2
    return 125
  fi
}

# with NAME COMMAND...: runs a command with one of the extra pytest plugins in `harness/python.rs`.
with() {
  PYTHONPATH=$EXTRAS/$1:$PYTHONPATH "${@:2}"
}

# build_with_prefix OUTPUT ARGUMENTS...: compiles against the Catch2 3 and GoogleTest 1.10 in `NATIVE_PREFIX`.
build_with_prefix() {
  g++ -o "$1" -I"$NATIVE_PREFIX/include" -L"$NATIVE_PREFIX/lib" -Wl,-rpath,"$NATIVE_PREFIX/lib" "${@:2}" -pthread
}

# stand_in SOURCE LIBRARY: builds one of `gpu/*.c` into `lib/`.
stand_in() {
  mkdir -p lib card
  cc -shared -fPIC -pthread -Wl,-soname,"$2" "$REPOSITORY/xtask/tests/support/gpu/$1.c" -o "lib/$2"
}

# on_gpu COMMAND...: runs a command that finds those stand-ins.
on_gpu() {
  LD_LIBRARY_PATH=$CASE/lib CARD=$CASE/card "$@"
}

# timeless: copies its input, with each duration as TIME and without the lines that depend on speed or on versions.
timeless() {
  sed -E -e "/^=+ test session starts/,/^plugins: /c PYTEST'S HEADER" -e '/^\[[0-9]+s\] /d' -e '/^slowest:/,/^[^ ]/{/^slowest:|^ /d}' -e 's/\b[0-9][0-9.]*s\b/TIME/g'
}

# The line stops at its first failing command, unless the next one reads `$?`. It then exits 125, so
# that an early failure cannot pass for the status that a case expects of its last command.
stop_after_a_failure() {
  if [[ $failed_command && $BASH_COMMAND != *'$?'* && $BASH_COMMAND != "$failed_command" ]]; then
    echo "stopped, since this failed: $failed_command" >&2
    exit 125
  fi
  failed_command=
}
failed_command=
trap 'failed_command=$BASH_COMMAND' ERR
trap stop_after_a_failure DEBUG
