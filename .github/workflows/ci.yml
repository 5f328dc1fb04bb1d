name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.steps }} ${{ matrix.node-image }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        steps: [lint released_api package, unit api_server, failover, containers]
        # Empty means kind's default, which is the newest Kubernetes that it supports.
        node-image: [""]
        include:
          - {steps: containers, node-image: "kindest/node:v1.34.3"}
    env:
      KIND_NODE_IMAGE: ${{ matrix.node-image }}
    steps:
      - uses: actions/checkout@v5
        # The tests build release 2 from its commit.
        with:
          fetch-depth: 0
      # The minimum version that Cargo.toml states.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      # The failover tests make network namespaces with no privilege.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The runner has conda, Docker, kubectl and Go. Its own kind, and so its default, may be old.
      - if: matrix.steps == 'containers'
        run: go install sigs.k8s.io/kind@latest && echo "$(go env GOPATH)/bin" >>"$GITHUB_PATH"
      - run: .ci/run ${{ matrix.steps }}
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: kind-logs-${{ strategy.job-index }}
          path: target/kind-logs
          if-no-files-found: ignore

  # Too slow to build for .ci/run.
  semver:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: Swatinem/rust-cache@v2
      - run: cargo install --locked cargo-semver-checks
      # Whatever the version number says, only additions are allowed.
      - run: cargo semver-checks --package ractor-kube --all-features --baseline-rev b8ba917 --release-type minor
