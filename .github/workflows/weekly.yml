# Runs every test, the exhaustive ones too, which take too long for a pull request.
name: All tests

on:
  schedule:
    - cron: "43 3 * * 0"
  workflow_dispatch:

permissions: {}

concurrency:
  group: weekly
  cancel-in-progress: false

jobs:
  test-all:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The environments of all the stacks need more disk than a runner has free.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # One test shares a run over an SSH server of its own, on the loopback address.
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq openssh-server
      - run: make setup-dev
      - run: .venv/bin/playwright install --with-deps chromium
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
        env:
          GOBIN: ${{ github.workspace }}/.venv/bin
          GOTOOLCHAIN: auto
      - run: make test-all
