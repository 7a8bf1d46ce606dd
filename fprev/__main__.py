from fprev.cli.main import run

run()
