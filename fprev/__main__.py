from fprev.cli.main import main

main()
