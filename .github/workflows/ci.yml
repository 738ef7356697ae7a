name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      # The script takes Nomad, Traefik and cargo-deny from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      # It needs root to install packages, and the tests need root for cgroups, mounts and network namespaces.
      - run: sudo env "PATH=$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup" .ci/run
