"""Who should be screened: ten strategies, for one patient or a whole cohort."""
