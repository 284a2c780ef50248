# kube-linter's default checks apply to every tier's objects, but for these.
checks:
  exclude: []
