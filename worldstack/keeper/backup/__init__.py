"""The programs that take backups and bring them back."""
