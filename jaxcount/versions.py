"""Which releases are installed."""

from importlib import metadata


def version_of(package: str) -> str:
    """Empty for a package that runs from its source folder, without being installed."""
    return next((found.version for found in metadata.distributions(name=package)), "")
