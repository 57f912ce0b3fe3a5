"""The `skippr-assets` command."""
