# kube-linter's default checks apply to every tier's objects, but for these.
checks:
  exclude:
    # Every container requests CPU. A limit would throttle NATS, Postgres or the gate while the node is idle.
    - unset-cpu-requirements
    # The gate's and NATS's pods spread by a topology constraint, which still lets them share a node in a drain.
    - no-anti-affinity
    # A service's image is anyone's: it may write anywhere, and need any amount. The test holds our own to both.
    - no-read-only-root-fs
    - unset-memory-requirements
