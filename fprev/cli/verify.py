from fprev.cli.trials import verify as verify
