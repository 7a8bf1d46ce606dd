from fprev.cli.trials import check as check
