"""Loads a Transformers model, and keeps it from running any code from a hub."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

import torch

from fprev.targets import FprevError

_HUB_KERNELS = "transformers.integrations.hub_kernels"


def load(name: str, dtype: str, device: str, attention: str | None) -> Any:
    if find_spec("transformers") is None:
        raise FprevError("that needs Transformers, which is not installed: pip install transformers")
    if "/" in (attention or ""):
        raise FprevError("an attention from a model hub is remote code, which fprev does not run")
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    config._attn_implementation = attention  # a saved one may name remote code too
    config.return_dict = True
    options = {"dtype": dtype, "attn_implementation": attention, "trust_remote_code": False, "use_kernels": False}
    # Weights that the checkpoint lacks are drawn at random, and must be the same in every process.
    with without_hub_kernels(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        named = getattr(transformers, (config.architectures or [""])[0], None)
        is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
        loader: Any = named if is_model else transformers.AutoModel
        model = loader.from_pretrained(name, config=config, **options)
    if config.model_type == "xlnet":  # it makes its attention's weights in float32, whatever it is asked for
        model.to(model.get_input_embeddings().weight.dtype)
    return model.to(device).eval()


@contextmanager
def without_hub_kernels() -> Iterator[None]:
    """Makes every kernel on a hub seem not to exist. If the model cannot do without one, the error names it.

    Transformers fetches kernels for attention, experts, quantisation and single models, as it loads and as it runs.
    No option of its own stops them all, but all go through ``kernels.get_kernel``.
    """
    wanted: list[str] = []

    def refuse(repo_id: str, *arguments: Any, **keywords: Any) -> NoReturn:
        wanted.append(repo_id)
        raise FileNotFoundError("fprev runs no remote code")

    with ExitStack() as restore:
        for namespace, name in _names_of_get_kernel():
            restore.callback(namespace.__setitem__, name, namespace[name])
            namespace[name] = refuse
        try:
            yield
        except Exception as error:
            if not wanted:
                raise
            raise FprevError(
                f"Transformers would fetch the kernel {wanted[-1]} from a hub, and fprev runs no remote code. "
                f"Without it: {' '.join(str(error).split())}"
            ) from error


def _names_of_get_kernel() -> list[tuple[dict[str, Any], str]]:
    """Returns its name in each module that has imported it."""
    import_module(_HUB_KERNELS)  # which imports the package kernels, if Transformers can use it
    get_kernel = getattr(sys.modules.get("kernels"), "get_kernel", None)
    if get_kernel is None:
        return []
    modules = [it for name, it in list(sys.modules.items()) if name == _HUB_KERNELS or name.split(".")[0] == "kernels"]
    return [(vars(module), name) for module in modules for name, it in vars(module).items() if it is get_kernel]
