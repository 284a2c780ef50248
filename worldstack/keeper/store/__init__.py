"""The places where worlds are saved: JetStream and S3."""
