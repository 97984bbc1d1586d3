"""The Lung Review panel and its actions."""
