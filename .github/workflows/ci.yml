name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.steps }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        steps: [lint package, unit api_server, containers]
    steps:
      - uses: actions/checkout@v4
      # The minimum version that Cargo.toml states.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      # The runner has conda, Docker, kind and kubectl.
      - run: .ci/run ${{ matrix.steps }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kind-logs-${{ strategy.job-index }}
          path: target/kind-logs
          if-no-files-found: ignore
