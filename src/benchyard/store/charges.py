"""What the journal's `charged` records add up to: the cost of each site's jobs."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from benchyard.model.records import Charged, JobCharge

HOUR_S = 3600.0

# Whether a figure is the scheduler's own, rests in part on what benchyard saw or asked for, or leaves something out.
Basis = Literal["scheduler", "estimate", "lower_bound"]


@dataclass(frozen=True)
class Hours:
    """The node-hours, core-hours or GPU-hours of some jobs."""

    value: float | None  # None if it is known for none of them
    basis: Basis


@dataclass(frozen=True)
class SiteCost:
    """What a site's jobs have cost."""

    site: str
    jobs: int  # that have started, or may have
    running: int  # those of them that count so far
    node_hours: Hours
    core_hours: Hours
    gpu_hours: Hours
    is_stale: bool  # some jobs may have run on since a controller last looked
    unknown: int  # jobs that have gone, and of which nobody can say how long they ran
    has_unrecorded_jobs: bool  # jobs were submitted by a version of benchyard that kept no cost

    def as_dict(self) -> dict[str, Any]:
        """As `status --format json` has it."""
        figures = {"node_hours": self.node_hours, "core_hours": self.core_hours, "gpu_hours": self.gpu_hours}
        return {
            "site": self.site,
            "jobs": self.jobs,
            "running": self.running,
            **{name: hours.value for name, hours in figures.items()},
            "basis": {name: hours.basis for name, hours in figures.items()},
        }


@dataclass
class _LeaseCharges:
    """The jobs of one lease."""

    site: str
    time: float  # of its last record
    jobs: dict[str, JobCharge] = field(default_factory=dict)
    # By job, for those that run: the time of the record that has its `elapsed_s`.
    running_at: dict[str, float] = field(default_factory=dict)

    def charge_at(self, job: str, now: float) -> JobCharge:
        """If it runs, it is brought up to `now`."""
        charge = self.jobs[job]
        if job not in self.running_at:
            return charge
        return replace(charge, elapsed_s=(charge.elapsed_s or 0) + max(0.0, now - self.running_at[job]))

    def at(self, now: float) -> list[JobCharge]:
        return [self.charge_at(job, now) for job in self.jobs]


@dataclass
class Charges:
    """Holds the last charge of each job. A job belongs to one lease, so it counts once however often it is seen."""

    leases: dict[str, _LeaseCharges] = field(default_factory=dict)
    unrecorded_sites: set[str] = field(default_factory=set)

    def apply(self, record: Charged) -> None:
        lease = self.leases.setdefault(record.lease, _LeaseCharges(record.site, record.time))
        lease.time = record.time
        for charge in record.jobs:
            lease.jobs[charge.job] = charge
            if charge.state == "running":
                lease.running_at[charge.job] = record.time
            else:
                lease.running_at.pop(charge.job, None)

    def note_submission(self, lease: str, site: str) -> None:
        """A lease that keeps its cost has a `charged` record before its first submission."""
        if lease not in self.leases:
            self.unrecorded_sites.add(site)

    def recorded_at(self, lease: str) -> float | None:
        """The time of a lease's last record."""
        return self.leases[lease].time if lease in self.leases else None

    def of_jobs(self, lease: str, jobs: Iterable[str], now: float) -> dict[str, JobCharge]:
        """Those of these that have a charge, by id."""
        charges = self.leases.get(lease)
        return {job: charges.charge_at(job, now) for job in jobs if charges and job in charges.jobs}

    def of_lease(self, lease: str) -> list[JobCharge]:
        """As they stood at its last record."""
        if lease not in self.leases:
            return []
        return self.leases[lease].at(self.leases[lease].time)

    def of_site(self, site: str, now: float | None = None) -> list[JobCharge]:
        """Jobs that run count until `now`, or else until their lease's last record."""
        charges: list[JobCharge] = []
        for lease in self.leases.values():
            if lease.site == site:
                charges += lease.at(now or lease.time)
        return charges

    def site_cost(self, site: str, now: float | None = None) -> SiteCost:
        """`now` is given while a controller watches the jobs."""
        charges = self.of_site(site, now)
        is_stale = now is None and any(charge.state in ("waiting", "running") for charge in charges)
        is_partial = is_stale or site in self.unrecorded_sites
        started = [charge for charge in charges if _has_started(charge)]
        return SiteCost(
            site,
            jobs=len(started),
            running=sum(charge.state == "running" for charge in started),
            node_hours=_hours(started, "nodes", is_partial),
            core_hours=_hours(started, "cores", is_partial),
            gpu_hours=_hours(started, "gpus", is_partial),
            is_stale=is_stale,
            unknown=sum(charge.elapsed_s is None for charge in started),
            has_unrecorded_jobs=site in self.unrecorded_sites,
        )

    def has_unfinished_jobs(self) -> bool:
        """Whether some job was waiting or running when a controller last looked."""
        return any(cost.is_stale for cost in self.costs())

    def costs(self, now: float | None = None) -> list[SiteCost]:
        """Of each site that has had jobs."""
        sites = {lease.site for lease in self.leases.values() if lease.jobs} | self.unrecorded_sites
        return [self.site_cost(site, now) for site in sorted(sites)]


def node_seconds(charges: Iterable[JobCharge]) -> float:
    """Of those whose time is known."""
    return sum(charge.elapsed_s * charge.nodes for charge in charges if charge.elapsed_s)


def _has_started(charge: JobCharge) -> bool:
    """One that ended in its first second has a size, and one that never started has none."""
    if charge.state == "waiting":
        return bool(charge.elapsed_s)
    return charge.nodes > 0


def _hours(charges: Collection[JobCharge], size: str, is_partial: bool) -> Hours:
    """`size` names a field of the charges. `is_partial` says that there may be more than these."""
    known_s = []
    basis: Basis = "scheduler"
    for charge in charges:
        count = getattr(charge, size)
        if count is None or charge.elapsed_s is None:
            is_partial = True
            continue
        known_s.append(count * charge.elapsed_s)
        if count and (size in charge.estimated or "elapsed_s" in charge.estimated):
            basis = "estimate"
    if not any(known_s) and any(size in charge.estimated for charge in charges):
        basis = "estimate"  # as for GPUs, where the scheduler mentions none
    if is_partial:
        return Hours(sum(known_s) / HOUR_S if known_s else None, "lower_bound")
    return Hours(sum(known_s) / HOUR_S, basis)
