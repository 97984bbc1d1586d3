"""The `lungai` command line, with one module for each command or command group.

A command imports its dependencies when it runs, so that `--help` starts quickly.
"""
