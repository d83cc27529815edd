"""The `hoplane` command."""
