"""What surrounds a game: its namespace, NATS, Postgres and the collector."""
