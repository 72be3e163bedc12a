"""One module per command. Each has a Typer `app`, and imports `hf_mos` only inside its functions."""
