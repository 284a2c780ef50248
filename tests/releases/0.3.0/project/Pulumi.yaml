name: stored
description: Runs a World Engine game on Kubernetes
runtime:
  name: python
  options:
    toolchain: pip
stackConfigDir: stacks
requiredPulumiVersion: ">=3.238.0"
