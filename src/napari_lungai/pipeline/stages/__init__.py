"""The stages of the analysis pipeline."""
