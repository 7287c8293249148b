name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      PYTHON: python
    steps:
      - name: Keep line endings as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one is `python`. One of the peers needs 3.12.
          python-version: |
            3.12
            ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt

      - name: Set up Linux
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y --no-install-recommends libosmesa6 openssh-server
          echo "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu" >> "$GITHUB_ENV"
      - name: Set up macOS
        if: runner.os == 'macOS'
        run: echo "CHROME_BIN=/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" >> "$GITHUB_ENV"
      - name: Set up Windows
        if: runner.os == 'Windows'
        run: |
          choco install --no-progress -y make
          echo "CHROME_BIN=$PROGRAMFILES/Google/Chrome/Application/chrome.exe" >> "$GITHUB_ENV"

      - name: Run every check
        if: runner.os != 'Windows'
        run: .ci/run
      # The links to a robot need Unix sockets, a terminal and sshd, and the board runs Linux.
      - name: Run every check but those of the board and its links
        if: runner.os == 'Windows'
        env:
          PYTEST_ADDOPTS: >-
            --ignore-glob=tests/robot/test_*.py --ignore=tests/cli/test_robot.py --ignore=tests/manual/test_pages.py
        run: |
          make lint
          .ci/install
          make test
      - name: Install into a new environment, from a wheel and from git
        run: .ci/install python
