"""A number of terms may be written as people write large numbers."""

import click
import pytest

import fprev
from fprev.cli.main import cli as commands
from fprev.cli.shared import COUNT


@pytest.mark.parametrize("text", ["1000000", "1,000,000", "1_000_000", "1e6", "1E6", "1e+06", "0.1e7", " 1000000 "])
def test_spellings_of_a_million(text):
    assert COUNT.convert(text, None, None) == 1_000_000


@pytest.mark.parametrize("text", ["1.000", "1.000.000", "1,5", "64,64", "0,100", "1.55e1", "1e-3", "1e999", "inf", ""])
def test_what_is_not_plainly_one_whole_number_is_refused(text):
    with pytest.raises(click.BadParameter, match="write it as 1000000, 1,000,000 or 1e6"):
        COUNT.convert(text, None, None)


def test_every_command_with_n_takes_a_count():
    types = {name: it.type for name, each in commands.commands.items() for it in each.params if "-n" in it.opts}
    assert types.keys() >= {"reveal", "diff", "sweep", "error", "check"} and set(types.values()) == {COUNT}


@pytest.mark.parametrize("text", ["1e3", "1,000"])
def test_reveal_takes_a_count(cli, text):
    assert cli(f"reveal numpy.sum -n {text} -o s.json").status == 0
    assert fprev.load("s.json").domain.shape == (1000,)
