"""The PACS, screening eligibility and study setup docks."""
