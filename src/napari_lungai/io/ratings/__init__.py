"""Reader rating files: CSV, iMRMC and RJafroc."""
