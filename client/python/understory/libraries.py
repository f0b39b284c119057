"""Optional libraries, which are imported only when they are needed."""

import importlib
import sys
from typing import Any


def is_a(value: object, module: str, *names: str) -> bool:
    """Like isinstance. An object's library is already imported, so this imports nothing."""
    library = sys.modules.get(module)
    if library is None:
        return False
    for name in names:  # noqa: SIM110 - A lone row's call comes here often, and any() is slower.
        if isinstance(value, getattr(library, name, ())):
            return True
    return False


def need(module: str, purpose: str) -> Any:
    """Imports a module. If it is not installed, the error says that `purpose` needs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        raise ModuleNotFoundError(f"{purpose} needs {package}: pip install {package}") from None
