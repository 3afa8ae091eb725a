"""Ties each difference that is no fault to its row of docs/ztunnel.md. See compare.Known."""

from .chains import CHAINS
from .settings import SETTINGS
from .traffic import TRAFFIC

__all__ = ["CHAINS", "SETTINGS", "TRAFFIC"]
