"""The environments from which an agent's runs start."""

from __future__ import annotations

# These differ from one login to the next, and a reconnect must not activate everything again because of them.
_OF_ONE_LOGIN = ("SSH_", "XDG_SESSION")


class Environments:
    """Numbers the environments, so that each is sent to a worker only once. None is ever changed or dropped."""

    def __init__(self) -> None:
        self._all: list[dict[str, str]] = []
        self.base_number = -1  # that of the host's own, before any preparation

    def __getitem__(self, number: int) -> dict[str, str]:
        return self._all[number]

    @property
    def base(self) -> dict[str, str]:
        return self._all[self.base_number]

    def add(self, environment: dict[str, str]) -> int:
        self._all.append(environment)
        return len(self._all) - 1

    def set_base(self, environment: dict[str, str]) -> None:
        if not self._all or _without_login(environment) != _without_login(self.base):
            self.base_number = self.add(environment)


def _without_login(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(_OF_ONE_LOGIN)}
