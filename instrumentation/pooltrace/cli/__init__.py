"""The `pooltrace` command. `main.py` lists the subcommands, and each is the module of its name."""
