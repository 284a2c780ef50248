config:
  worldstack:stack:
    tier: local
    world: examples/arena/world.toml
# For the empty passphrase that `./dev env` sets. To use another, delete this line before the first run.
encryptionsalt: v1:EHGvi0HfKgc=:v1:DecIc4Hl8S/IsOvK:FA03aiN8Ydq+FlHRR6/XTsRDSqpWbw==
