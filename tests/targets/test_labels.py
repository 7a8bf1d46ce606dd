"""How errors and specs name a callable."""

from functools import wraps

import pytest

import fprev
from fprev.targets.user_code import callable_label


def written_in(file, text):
    return eval(compile(f"(\n\n{text})", file, "eval"))


def test_an_error_names_a_lambda_by_its_file_and_line():
    with pytest.raises(fprev.FprevError, match=r"^<lambda at kernels\.py:3> raised"):
        fprev.reveal(written_in("/home/ada/kernels.py", "lambda x: x.nothing()"), n=4)


def test_a_stored_label_has_no_folder(tmp_path):
    fprev.reveal(written_in("/home/ada/kernels.py", "lambda x: x.cumsum()[-1]"), n=4).save(tmp_path / "s.json")
    assert fprev.load(tmp_path / "s.json").target == "<lambda at kernels.py:3>"
    assert "/home/ada" not in (tmp_path / "s.json").read_text()


@pytest.mark.parametrize("file, place", [("<stdin>", "stdin:3"), ("/tmp/ipykernel_81/3719.py", "cell:3")])
def test_a_lambda_that_is_in_no_file(file, place):
    assert callable_label(written_in(file, "lambda x: x")) == f"<lambda at {place}>"


def test_a_decorated_lambda_is_named_by_its_own_place_and_a_function_by_its_name():
    assert callable_label(wraps(written_in("k.py", "lambda x: x"))(lambda x: x)) == "<lambda at k.py:3>"
    assert callable_label(written_in) == "written_in"
