"""A spec or a rule as one standalone source file, for a person to read and port.

`lowering.py` turns either into functions, in any `Dialect`. A module in `languages` adds the entry point and the
self-test. What code needs is recorded as it is written, and the text is never read again.
"""

from fprev.export.dialect import Unexportable, Unsupported
from fprev.export.languages import c, cuda, numpy, python, rust
from fprev.model.errors import FprevError, unknown
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

#: Each has its name in messages, and the functions that write the file of a rule and of a spec.
_LANGUAGES = {
    "python": ("Python", python.of_rule, python.of_spec),
    "c": ("C", c.of_rule, c.of_spec),
    "cuda": ("CUDA", cuda.of_rule, cuda.of_spec),
    "rust": ("Rust", rust.of_rule, rust.of_spec),
    "numpy": ("NumPy", numpy.of_rule, numpy.of_spec),
}


def export_code(spec: Spec | Rule, language: str) -> str:
    """The source of a program that gives the bits of a spec or a rule, and tests itself when run.

    :param language: "c", "rust", "python", "numpy", or for a spec, "cuda".
    """
    if language not in _LANGUAGES:
        raise unknown("language", language, _LANGUAGES)
    name, of_rule, of_spec = _LANGUAGES[language]
    try:
        if (isinstance(spec, Spec) and spec.formula) or (isinstance(spec, Rule) and spec.function):
            from fprev.export.functions.files import file_of  # which a plain sum need not wait for

            return file_of(spec, language)
        return of_rule(spec) if isinstance(spec, Rule) else of_spec(spec)
    except Unexportable as what:
        raise FprevError(f"the {name} exporter does not support {what}") from None
    except Unsupported as what:
        advice = "export its spec at one length" if isinstance(spec, Rule) else "export to Python instead"
        raise FprevError(f"the {name} exporter does not support {what}; {advice}") from None
