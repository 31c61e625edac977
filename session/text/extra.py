"""The check for the optional packages that text needs."""

from importlib.util import find_spec

from ...support.errors import UnsupportedError


def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def require(package: str) -> None:
    """Raises unless a package of the `text` extra is installed."""
    if not is_installed(package):
        raise UnsupportedError(
            f"text needs the package {package}, which is not installed; "
            "run: pip install 'abele[text]'"
        )
