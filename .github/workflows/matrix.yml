# Measures every stack on the self-hosted Mac, records the results and publishes the site.
# docs/runner.md explains the set-up. Never add a pull request trigger: it would run a stranger's code on the Mac.
name: Matrix

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      metal:
        description: '"all", or tensorflow-metal releases apart by spaces. Empty takes the variable OPMATRIX_METAL, or all.'
        default: ""

permissions: {}

concurrency:
  group: matrix
  cancel-in-progress: false

env:
  METAL: ${{ inputs.metal || vars.OPMATRIX_METAL || 'all' }}

jobs:
  plan:
    # Only the default branch reaches the Mac and the history.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      stacks: ${{ steps.plan.outputs.stacks }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make setup
      - id: plan
        run: .venv/bin/opmatrix ci plan --metal "$METAL"

  measure:
    needs: plan
    runs-on: [self-hosted, macOS, ARM64]
    # A job waits at most 24 hours for the one Mac, so one for each stack must fit in a day.
    timeout-minutes: 65
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.plan.outputs.stacks) }}
    env:
      STACK: ${{ matrix.stack }}
      # Your own probes, and what they import. Each is a variable of the repository, and may be unset.
      PROBES: ${{ vars.OPMATRIX_PROBES }}
      WITH: ${{ vars.OPMATRIX_WITH }}
      REQUIREMENTS: ${{ vars.OPMATRIX_REQUIREMENTS }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make setup
      # A time limit signals only the step's own process, so opmatrix takes the shell's place.
      - run: >-
          exec .venv/bin/opmatrix ci measure "$STACK" --stop-after 45 --sweep 5 --
          ${PROBES:+--probes "$PROBES"} ${WITH:+--with "$WITH"} ${REQUIREMENTS:+--with-requirements "$REQUIREMENTS"}
        timeout-minutes: 58
      - if: always()
        run: .venv/bin/opmatrix ci pack "$STACK"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: bundle-${{ matrix.stack }}
          path: reports/ci/bundles
          overwrite: true

  record:
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          # The branch as it is now, hours after the run began.
          ref: ${{ github.ref }}
      - run: make setup
      - uses: actions/download-artifact@v8
        with:
          pattern: bundle-*
          merge-multiple: true
          path: reports/ci/bundles
      - run: .venv/bin/opmatrix ci merge --metal "$METAL"
      - if: ${{ !cancelled() }}
        run: .venv/bin/opmatrix ci commit

  publish:
    needs: [plan, record]
    # Also after a failed night: the site then says how old its results are.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }}
          persist-credentials: false
      - run: make setup
      - run: .venv/bin/opmatrix report
      - uses: actions/upload-pages-artifact@v5
        with:
          # Artifacts outlive a re-run, and deploying fails if two have the same name.
          name: site-${{ github.run_attempt }}
          path: reports/site
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: site-${{ github.run_attempt }}

  releases:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make setup
      - run: .venv/bin/opmatrix ci releases
