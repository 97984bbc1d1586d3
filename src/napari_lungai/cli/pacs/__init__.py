"""The `lungai pacs` commands."""
