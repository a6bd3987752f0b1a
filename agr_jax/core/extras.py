"""The optional libraries."""

from importlib.util import find_spec

from agr_jax.core.errors import AgrError


def require_extra(extra: str, subject: str, module: str) -> None:
    """Raises an error that names the extra to install. `subject` is what needs the module."""
    if find_spec(module) is None:
        raise AgrError(f"{subject} needs {module}. Run: pip install 'agr-jax[{extra}]'")
