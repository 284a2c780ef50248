"""What every task works with."""

from collections.abc import Callable
from dataclasses import replace

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.formats.rehearsal import RehearsedBuild
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.network import Network
from worldstack.keeper.sidecar.tasks.leases import ReplacedError
from worldstack.keeper.store.descriptions import rehearsed_build
from worldstack.keeper.store.leases import StoredLease


class Context:
    def __init__(
        self,
        config: Config,
        repository: CheckpointRepository,
        network: Network,
        image: Callable[[], str],
        recover: Callable[[CheckpointRepository], object] | None = None,
    ) -> None:
        """`recover` asks for the world of the last backup, if there is one."""
        self.config = config
        self.repository = repository
        self.network = network
        self.image = image
        self.recover = recover
        self.store = repository.store
        self.host = repository.host
        self.leases = StoredLease(repository.store, repository.instance, config.pod)
        self.me = Peer(config.pod, config.prefix)
        self._rehearsed: RehearsedBuild | None = None

    def rehearsed(self) -> RehearsedBuild:
        """A stack that turns rehearsals off has its worlds handed on unchecked, in either direction."""
        self._rehearsed = self._rehearsed or rehearsed_build(self.store, self.config.instance, self.config.build)
        return self._rehearsed or RehearsedBuild(can_go_back=not self.config.expects_rehearsal)

    def now(self) -> int:
        return int(self.host.now())

    def own_lease(self, known: Lease) -> Lease:
        """Only another pod's name in the lease says that it is no longer ours. One that has gone is written again."""
        found = self.leases.read(known)
        here = self.network.deployment()
        if known.holder != self.me.pod or (found and found.holder != self.me.pod):
            raise ReplacedError(found or known)
        if found and found.deployment == here:  # It differs once the cluster's authority has been rotated.
            return found
        return self.leases.write(replace(found or known, deployment=here))

    def passed_to(self, lease: Lease, peer: Peer) -> Lease:
        return replace(
            lease,
            epoch=lease.epoch + 1,
            holder=peer.pod,
            prefix=peer.prefix,
            deployment=self.network.deployment(),
            world=self.world_of(lease),
        )

    def world_of(self, lease: Lease) -> str:
        return lease.world or f"{self.now():010}-{self.me.pod[:8]}"
