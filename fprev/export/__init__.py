"""A spec or a rule as one standalone source file, for a person to read and port."""

from fprev.export.c import CWriter
from fprev.export.cuda import CudaWriter
from fprev.export.plans.dialect import Unsupported
from fprev.export.plans.standalone import Standalone, StandaloneC, StandaloneNumPy, StandalonePython, StandaloneRust
from fprev.export.python import PythonWriter
from fprev.export.strands import StrandCWriter, StrandPythonWriter
from fprev.model.errors import FprevError, unknown
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

#: These take any spec. They write a class of outputs from its plan if it has one, and otherwise part by part.
_WRITERS: dict[str, type[PythonWriter | CWriter]] = {"python": PythonWriter, "c": CWriter, "cuda": CudaWriter}
_STRAND_WRITERS: dict[str, type[PythonWriter | CWriter]] = {"python": StrandPythonWriter, "c": StrandCWriter}
_FROM_PLANS: dict[str, type[Standalone]] = {
    "python": StandalonePython,
    "c": StandaloneC,
    "rust": StandaloneRust,
    "numpy": StandaloneNumPy,
}


def export_code(spec: Spec | Rule, language: str) -> str:
    """The source of a program that gives the bits of a spec or a rule, and tests itself when run.

    :param language: "c", "rust", "python", "numpy", or for a spec, "cuda".
    """
    if language not in (known := _WRITERS | _FROM_PLANS):
        raise unknown("language", language, known)
    if isinstance(spec, Rule) or language not in _WRITERS:
        return _from_plans(spec, language)
    if not (isinstance(spec, Spec) and spec.domain.wired):
        return _WRITERS[language](spec).source()
    if language not in _STRAND_WRITERS:
        raise FprevError("the CUDA exporter supports only sums and products that einsum can state; export to C instead")
    return _STRAND_WRITERS[language](spec).source()


def _from_plans(source: Spec | Rule, language: str) -> str:
    advice = "export its spec at one length" if isinstance(source, Rule) else "export to C or Python instead"
    if language not in _FROM_PLANS:
        raise FprevError(f"the CUDA exporter takes no rule; {advice}")
    try:
        return _FROM_PLANS[language](source).source()
    except Unsupported as what:
        name = _FROM_PLANS[language].dialect.name
        raise FprevError(f"the {name} exporter does not support {what}; {advice}") from None
