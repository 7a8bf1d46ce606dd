from fprev.cli.replay import audit as audit
