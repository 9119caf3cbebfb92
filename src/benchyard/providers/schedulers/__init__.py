"""Slurm, LSF and OAR. Each adds only its commands, its parsers and its table of states to `base.Scheduler`."""

import importlib

from benchyard.campaign.sites import Site
from benchyard.providers.schedulers.base import Scheduler


def of(site: Site) -> Scheduler:
    module = importlib.import_module(f"{__name__}.{site.provider}")
    scheduler: Scheduler = getattr(module, site.provider.capitalize())(site)
    return scheduler
