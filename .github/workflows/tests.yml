# Pull requests run here, on GitHub's Linux machines, and never on the self-hosted Mac.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make setup-dev
      - run: .venv/bin/playwright install --with-deps chromium
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
        env:
          GOBIN: ${{ github.workspace }}/.venv/bin
          GOTOOLCHAIN: auto
      - run: make test
