"""All that depends on Pulumi's private calls, switches and wording."""
