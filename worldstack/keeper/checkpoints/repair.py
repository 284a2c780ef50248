"""Writing a damaged journal anew, from its mirror and from the copies that are in the store."""

import io
from dataclasses import replace

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import LAYOUTS, Checkpoint, DamagedJournalError, Journal
from worldstack.keeper.store.base import DamagedError, describe_file
from worldstack.keeper.store.leases import read_lease


def repair_journal(repository: CheckpointRepository) -> bool:
    """Returns whether it was damaged. No copy is removed, and the snapshot is not touched."""
    try:
        repository.load()
        return False
    except DamagedJournalError:
        pass
    names = {name for name in repository.store.file_names() if repository.catalog.is_copy(name)}
    journal = _mirror(repository)
    listed = tuple(each for each in journal.checkpoints if not each.file or each.file in names)
    # The mirror may be a step behind. What it asks of the next boot may have been done, and must not be done again.
    is_replacing = journal.is_replacing and _was_last_run_rejected(repository)
    journal = replace(
        journal, checkpoints=listed, request=None, is_replacing=is_replacing, is_unproven=False, has_booted=True
    )
    for name in sorted(names - journal.files):
        copy = _described(repository, name)
        if copy:
            journal = journal.adding(copy)
    repository.catalog.overwrite(journal)
    return True


def _was_last_run_rejected(repository: CheckpointRepository) -> bool:
    """No engine runs, and the lease names no save at which the last one stopped."""
    lease = read_lease(repository.store, repository.instance)
    return bool(lease and lease.holder and not (lease.running or lease.revision))


def _mirror(repository: CheckpointRepository) -> Journal:
    store = repository.store
    text = io.BytesIO()
    try:
        store.get(repository.catalog.mirror_key, text)
        return Journal.from_json(text.getvalue())
    except (DamagedError, DamagedJournalError):
        last_saved_in = max(LAYOUTS, key=lambda layout: store.stat(repository.snapshot_key(layout)).time)
        return Journal(layout=last_saved_in)


def _described(repository: CheckpointRepository, name: str) -> Checkpoint | None:
    """Nothing says why it was kept, so it is of a kind that never comes back by itself."""
    with repository.host.temporary_file() as content:
        try:
            repository.store.get(repository.store.file_key(name), content)
        except DamagedError:
            return None
        found = describe_file(content)
    if found.state != "good":
        return None
    return Checkpoint(
        "found", found.time, tick=found.tick, size=found.size, format=found.format, file=name, sha256=found.sha256
    )
