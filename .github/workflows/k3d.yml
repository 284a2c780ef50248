# The cluster tests that need no sandbox, on k3d and the helpers' official images.
name: k3d
on: workflow_dispatch
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      TEST_SANDBOX: '["/tmp/k3d", [16443, 18080, 18443]]'
      WORLDSTACK_CACHE: /tmp/cache
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: actions/setup-go@v6
        with: {go-version-file: examples/arena/go.mod}
      - uses: pulumi/actions@v6
      - run: |
          pip install --requirement requirements.txt --editable '.[dev]'
          PULUMI_HOME=$WORLDSTACK_CACHE/pulumi pulumi plugin install resource kubernetes "$(pip show pulumi-kubernetes | sed -n 's/^Version: //p')"
          go install github.com/k3d-io/k3d/v5@v5.8.3
          echo "$PWD/.github/k3d" >>"$GITHUB_PATH"
      - run: |
          k3d cluster create tests --api-port 127.0.0.1:16443 --port 127.0.0.1:18080:80@loadbalancer --wait
          mkdir /tmp/k3d && k3d kubeconfig get tests >/tmp/k3d/kubeconfig
          export KUBECONFIG=/tmp/k3d/kubeconfig
          kubectl config rename-context k3d-tests sandbox
          kubectl wait --for=create --timeout=300s crd/middlewares.traefik.io
      - run: >-
          pytest --numprocesses 3 --dist loadgroup
          tests/cluster/test_{components,diff,other_writers,pulumi_cli,references,rotations}.py
