"""The `tilecast` command: one module for each subcommand."""
