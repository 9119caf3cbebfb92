"""A cluster with a scheduler. Its one target is the front end: this machine, or the site's `login`."""

import dataclasses
from pathlib import Path

import msgspec

from benchyard.campaign.sites import Deploy, Site
from benchyard.model.plan import digest
from benchyard.model.records import Target
from benchyard.providers import local, ssh
from benchyard.transport.relay import Relay

# Jobs that were submitted under other values of these are not given more work.
_TERMS = (
    *("queue", "account", "walltime", "options", "pack", "slots", "gpus", "nodes", "job", "keep"),
    *("besteffort", "properties", "start", "off_hours", "deploy"),
    *("image", "image_pull_policy", "pull_secrets", "secrets_from", "service_account", "node_selector", "tolerations"),
    *("node", "placement", "gpu_resource", "patch", "root"),
)


def targets(site: Site) -> list[Target]:
    # The `root` and `python` of a Kubernetes site are those in its pods.
    own = dataclasses.replace(site, root=None, python=None) if site.makes_pods else site
    front = ssh.targets(dataclasses.replace(own, hosts=[site.login])) if site.login else local.targets(own)
    terms = digest(msgspec.json.encode([getattr(site, key) for key in _TERMS]))
    return [
        msgspec.structs.replace(
            front[0],
            provider=site.provider,
            cluster=site.cluster or site.context,
            namespace=site.namespace,
            flags=tuple(site.options) * site.makes_pods,
            job=site.job,
            image=site.deploy.image if site.deploy else None,
            packed=site.packed,
            keep=site.keep,
            lost_after_s=site.lost_after,
            terms=terms,
        )
    ]


def site_of(name: str, target: Target) -> Site:
    """As much of a site as it takes to watch and cancel its jobs, when the campaign file is gone or has changed."""
    return Site(
        name,
        target.provider,
        python=target.python,
        login=target.login,
        ssh_options=list(target.options),
        folder=Path(target.folder) if target.folder else None,
        lost_after=target.lost_after_s,
        pack=target.packed,
        keep=target.keep,
        cluster=target.cluster,
        context=target.cluster,
        namespace=target.namespace,
        options=list(target.flags),
        job=target.job,
        deploy=Deploy(target.image) if target.image else None,
    )


async def connect(target: Target) -> Relay:
    if target.login:
        return await ssh.connect(target)
    return await local.connect(msgspec.structs.replace(target, python=None))


async def wait_for_login(target: Target) -> bool:
    return await ssh.wait_for_login(target)
