config:
  worldstack:stack:
    tier: staging
    world: examples/arena/world.toml
    tag: "1.0.0"
