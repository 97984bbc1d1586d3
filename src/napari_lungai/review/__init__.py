"""A reader's review of a scan: its events, their replay, and its exports."""
