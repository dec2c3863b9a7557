"""What this machine has."""

from dataclasses import dataclass, field

from draftgraph import Error, _native


@dataclass(frozen=True)
class Machine:
    driver: _native.Driver | None = None
    cards: list[_native.DeviceInfo] = field(default_factory=list)
    no_gpu: str = ""  # why there is no driver

    @staticmethod
    def find() -> "Machine":
        try:
            driver = _native.make_cuda_driver()
            return Machine(driver, [driver.device_info(n) for n in range(driver.device_count())])
        except Error as error:
            return Machine(no_gpu=str(error))

    def distinct_cards(self) -> list[int]:
        """The first device with each UUID, since two numbers can be one card."""
        uuids = [card.uuid for card in self.cards]
        return [device for device, uuid in enumerate(uuids) if uuids.index(uuid) == device]

    def two_cards(self) -> list[int] | None:
        cards = self.distinct_cards()
        return cards[:2] if len(cards) > 1 else None

    def can_map(self, device: int, peer: int) -> bool:
        return self.driver is not None and self.driver.can_map_peer(device, peer)

    def facts(self) -> dict[str, str]:
        versions = _native.cuda_versions()
        facts = {
            "draftgraph": _native.version,
            "CUDA runtime": versions.runtime,
            "CUDA driver": versions.driver,
            "NCCL": versions.nccl,
        }
        if not self.cards:
            facts["devices"] = f"none: {self.no_gpu}"
        for device, card in enumerate(self.cards):
            facts[f"device {device}"] = (
                f"{card.name}, sm_{card.compute_capability}, {card.sm_count} SMs, {card.uuid}"
            )
        return facts | {"peer access": self._peer_access(), "transport": self._transport()}

    def _peer_access(self) -> str:
        if len(self.cards) < 2:
            return "none: it takes two devices"
        devices = range(len(self.cards))
        peers = [[str(b) for b in devices if a != b and self.can_map(a, b)] for a in devices]
        return "; ".join(f"{a} to {', '.join(peers[a]) or 'none'}" for a in devices)

    def _transport(self) -> str:
        devices = self.two_cards() or ([0, 0] if self.cards else [0, 1])
        where = "devices" if self.cards else "virtual devices"
        try:
            subject = _native.Subject(self.driver or _native.make_cpu_driver(2), devices)
            transport = subject.find_transport()
        except Error as error:
            transport = f"none: {error}"
        return f"{transport}, for ranks on {where} {devices[0]} and {devices[1]}"
