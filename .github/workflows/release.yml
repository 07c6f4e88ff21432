# Builds each system's wheel and binary for a tag, and attaches them to a draft release. It publishes to no registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Linked against an old glibc and not statically, since the probes load the system's GPU drivers.
          - {name: x86_64-linux, runner: ubuntu-latest, options: --zig --compatibility manylinux2014}
          - {name: aarch64-linux, runner: ubuntu-24.04-arm, options: --zig --compatibility manylinux2014}
          - {name: aarch64-macos, runner: macos-latest}
          - {name: x86_64-windows, runner: windows-latest, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      NAME: shardwatch-${{ matrix.name }}
      SUFFIX: ${{ matrix.suffix }}
      # So that it needs no Visual C++ runtime to be installed.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -Ctarget-feature=+crt-static
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install 'maturin[zig]'
      - run: maturin build --release --locked --out dist ${{ matrix.options }}
      - name: Try the wheel, and take its binary
        run: |
          pip install dist/*.whl
          shardwatch --version
          mkdir "$NAME"
          cp LICENSE "$(command -v "shardwatch$SUFFIX")" "$NAME"
      - if: runner.os != 'Windows'
        run: cd "$NAME" && tar -czf "../dist/$NAME.tar.gz" -- *
      - if: runner.os == 'Windows'
        run: cd "$NAME" && python -m zipfile --create "../dist/$NAME.zip" ./*
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.name }}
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
