"""The commands for screening cohorts: `eligibility`, `audit` and `synthetic-cohort`."""
