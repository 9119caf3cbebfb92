"""Sites that are made without a file."""

import msgspec

from benchyard.model.site import Site
from benchyard.providers import registry

_SITE_FIELDS = ("slots", "gpus", "python", "root", "sudo", "vars", "folder")


def site_of(provider, name="lab", **keys):
    """The values are those of the settings' fields, as in `walltime=60` or `nodes=(1, 4)`."""
    common = {key: keys.pop(key) for key in _SITE_FIELDS if key in keys}
    settings_type = registry.settings_type(provider)
    assert keys.keys() <= set(settings_type.__struct_fields__)
    return Site(name, provider, msgspec.convert(keys, settings_type), **common)
