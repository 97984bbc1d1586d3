"""The schemas of what a study stores besides its plan and the ordinary review events."""
