"""The game's own objects: shards, services, routes and migrations."""
