"""NIfTI, NRRD and MetaImage volumes and masks."""
