name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        session: [lint, numpy, torch, jax, interop, sweeps, docs, wheel, oldest, other_torch]
        python: ["3.11"]
        include:
          - session: newest
            python: "3.13"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install nox uv
      - name: Install the S3 server
        if: contains(fromJSON('["numpy", "torch", "jax", "interop", "sweeps"]'), matrix.session)
        run: |
          conda create -y -p "$RUNNER_TEMP/seaweedfs" --override-channels -c conda-forge seaweedfs
          echo "$RUNNER_TEMP/seaweedfs/bin" >> "$GITHUB_PATH"
          echo XUTILS_TEST_S3=1 >> "$GITHUB_ENV"
      - run: nox --error-on-missing-interpreters --session ${{ matrix.session }}
      - name: The slow JAX tests with the newest releases
        if: matrix.session == 'newest'
        run: nox -R --session newest -- -m "jax and slow and not torch"
