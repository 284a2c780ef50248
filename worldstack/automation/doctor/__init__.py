"""What a first deploy needs, checked one thing at a time. Nothing is changed, and no pod is started."""
