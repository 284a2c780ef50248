config:
  worldstack:stack:
    tier: production
    world: examples/arena/world.toml
    tag: "1.0.0"
