"""One rehearsal, of one release of one shard.

1. The release is run on an empty world, and described.
2. Every world is compared with that description, and with that of the release which saved it.
3. The release is run on copies of a few worlds, which between them have every component.
4. If all is well, its description is kept, for the next release to be compared with.
"""

from collections.abc import Iterator
from dataclasses import replace

from worldstack.keeper.checkpoints.repository import StoredCopy
from worldstack.keeper.formats.description import Description
from worldstack.keeper.formats.inspection import Save
from worldstack.keeper.formats.rehearsal import DATABASE, RehearsalResult, RehearsalSettings, RehearsedBuild, build_name
from worldstack.keeper.formats.saved_world import Census, SavedWorld, UnreadableWorldError
from worldstack.keeper.inspection.saves import OpenSave
from worldstack.keeper.rehearsal import compatibility
from worldstack.keeper.rehearsal.choosing import choose_worlds
from worldstack.keeper.rehearsal.compatibility import Release
from worldstack.keeper.rehearsal.engine import EngineError, NoDebugServiceError
from worldstack.keeper.rehearsal.findings import Finding, Findings, named
from worldstack.keeper.rehearsal.round_trip import restore_findings, tick_findings
from worldstack.keeper.rehearsal.stage import CheckError, Stage
from worldstack.keeper.rehearsal.worlds import Worlds
from worldstack.keeper.store.base import DamagedError
from worldstack.keeper.store.descriptions import Descriptions, Entry

_SEE_LOG = "`worldstack logs STACK rehearsal` has its log."
_FIXED_STORAGE = (
    "saves to JetStream whatever it is told, and the tier has S3, where its worlds would get no checkpoint or backup.\n"
    'Set snapshots.storage = "jetstream". If it has no world to keep, you may remove SnapshotStorageType from its code.'
)
_WITH_SNAPSHOTS = "To go back to this release with the worlds as it left them, use `rollback --with-snapshots`."


class Rehearsal:
    def __init__(self, settings: RehearsalSettings, image: str, worlds: Worlds, descriptions: Descriptions) -> None:
        self._settings = settings
        self._image = image
        self._worlds = worlds
        self._descriptions = descriptions
        self._entries = descriptions.load()
        self._findings = Findings(settings.accept, worlds.journals.values())
        self._undescribed: set[str] = set()
        self._added_components: set[str] = set()
        self._can_go_back = True
        self._may_lose_fields: set[str] = set()
        """The worlds with a component of which an earlier release lacks the last fields. Each of them is run."""
        # A trial's Job is deleted as it ends.
        self._see_log = "" if settings.is_trial else _SEE_LOG

    def has_passed(self) -> bool:
        """Whether this very release has passed before, and has run every world since. Argo CD asks at each sync."""
        entry = self._entries.get(self._image)
        if not (entry and entry.release == self._settings.variables_digest):
            return False
        journals = self._worlds.journals.values()
        return all(each.image == self._image and not each.request for each in journals)

    def run(self, stage: Stage) -> RehearsalResult:
        instances = list(self._worlds.journals)
        first = instances[0] if instances else self._settings.shard
        try:
            if instances and self._settings.is_on_s3 and stage.insists_on_jetstream(first):
                return RehearsalResult([f"The release of {self._settings.shard} {_FIXED_STORAGE}"])
            release = Release(self._image, stage.describe(first))
        except EngineError as error:
            return RehearsalResult(
                [f"The release of {self._settings.shard} {error}\n{self._advice_on_boot(error)}".strip()]
            )
        except UnreadableWorldError as error:
            cause = f"The release of {self._settings.shard} saves what worldstack cannot read: {error}."
            return RehearsalResult([f"{cause}\nUpgrade worldstack, or set rehearsal = false."])
        assert release.description
        if not instances:
            self._descriptions.add(self._image, Entry(release.description))
            return RehearsalResult()

        saves = {}
        for instance in instances:
            save = self._compare(instance, release)
            if save:
                saves[instance] = save
        wanted = {*choose_worlds(saves), *self._may_lose_fields}
        chosen = [instance for instance in saves if instance in wanted]
        for instance in chosen:
            if not self._findings.problems():
                self._try_on_copy(stage, instance, release.description, saves[instance].description)
        if self._findings.problems():
            return self._refusal()

        if not self._settings.is_trial:
            name = build_name(self._image, self._settings.engine_digest)
            builds = {name: RehearsedBuild(stage.tick_seconds(), self._can_go_back)}
            self._descriptions.add(self._image, Entry(release.description, self._settings.variables_digest), builds)
        return RehearsalResult(notes=[self._summary(chosen, len(saves)), *self._notes()])

    def _compare(self, instance: str, release: Release) -> Save | None:
        """Adds what can be found without running the release on this world. Returns the world, if it has been saved."""
        try:
            with self._worlds.copy_of(instance) as copy:
                image = copy.image or self._settings.earlier_image
                description = self._description_of_saver(instance, image, release)
                save = OpenSave.of(copy.content, image, description).summary
        except (DamagedError, UnreadableWorldError) as error:
            way_out = "Put a checkpoint back with `worldstack snapshot restore`, or list the instance in `stopped`."
            self._findings.add(instance, "", [Finding(f"{error}, so nothing can be rehearsed.", way_out, "unreadable")])
            return None

        if save.census:
            assert release.description
            unregistered = compatibility.unregistered_findings(save.census, release.description)
            self._findings.add(instance, save.image, unregistered)
            if not unregistered:
                self._compare_releases(instance, save.census, Release(save.image, save.description), release)
        self._compare_with_running_release(instance, save, release)
        return save if save.census else None

    def _compare_with_running_release(self, instance: str, save: Save, release: Release) -> None:
        """A release that runs the world, and has yet to save it, may hand it over with any of its components."""
        image = self._worlds.journals[instance].image
        has_saved = save.census and save.image == image
        if not image or has_saved or self._worlds.request_for(instance):
            return
        description = self._description_of(image, release)
        if description:
            census = compatibility.fullest_census(description)
            self._compare_releases(instance, census, Release(image, description), release)
        else:
            self._add_undescribed(instance, image, release)

    def _compare_releases(self, instance: str, census: Census, saver: Release, release: Release) -> None:
        assert release.description
        is_going_back = self._is_going_back(instance)
        self._can_go_back = self._can_go_back and compatibility.can_go_back(release, saver)
        findings = compatibility.silent_findings(census, saver, release, is_going_back)
        self._findings.add(instance, saver.image, findings)
        if is_going_back and findings != compatibility.silent_findings(census, saver, release):
            self._may_lose_fields.add(instance)
        if saver.description:
            self._added_components |= release.description.components.keys() - saver.description.components.keys()
        elif compatibility.needs_description_of_saver(census, release.description):
            self._add_undescribed(instance, saver.image, release)

    def _add_undescribed(self, instance: str, image: str, release: Release) -> None:
        self._findings.add(instance, image, [compatibility.undescribed_finding(image, release)])
        self._undescribed.add(image)
        self._can_go_back = False

    def _description_of_saver(self, instance: str, image: str, release: Release) -> Description | None:
        entry = self._entries.get(image)
        if entry and entry.release:
            return entry.description
        in_backup = self._worlds.description_in_backup(instance)
        if in_backup:
            return in_backup
        # This was made with today's variables, and those that the world ran with may have given other numbers.
        description = self._description_of(image, release)
        return description.without_numbers() if description else None

    def _description_of(self, image: str, release: Release) -> Description | None:
        if image in self._entries:
            return self._entries[image].description
        return release.description if image == release.image else None

    def _is_going_back(self, instance: str) -> bool:
        journal = self._worlds.journals[instance]
        has_run_it = any(each.kind == "deploy" and each.image == self._image for each in journal.checkpoints)
        return has_run_it and journal.image != self._image

    def _try_on_copy(self, stage: Stage, instance: str, opener: Description, saver: Description | None) -> None:
        with self._worlds.copy_of(instance) as copy:
            world = SavedWorld(copy.content)
            try:
                findings = list(self._run_on_copy(stage, instance, copy, world, saver))
            except EngineError as error:
                findings = [Finding(f"the release {error}", self._see_log)]
            except UnreadableWorldError as error:
                findings = [Finding(f"the release saves the world wrongly: {error}.", self._see_log)]
            except CheckError as error:
                findings = [Finding(f"the project's check {error}", self._see_log)]
        stage.clear(instance)
        # A game may bring a converter, so another format is no fault until something fails. It is then the cause.
        other_format = compatibility.format_findings(world.census, opener)
        if findings and other_format:
            findings = [replace(each, subject="") for each in other_format]
        self._findings.add(instance, copy.image, findings)

    def _run_on_copy(
        self, stage: Stage, instance: str, copy: StoredCopy, world: SavedWorld, saver: Description | None
    ) -> Iterator[Finding]:
        restored = stage.restore(instance, copy.content, world.census.tick)
        yield from restore_findings(world, restored, saver, self._findings.accepted_losses)
        yield from tick_findings(restored.census, stage.tick(instance).census, self._settings.short_lived)
        if not self._is_going_back(instance):  # The check may be one that only later images have.
            stage.check(instance)

    def _advice_on_boot(self, error: EngineError) -> str:
        if isinstance(error, NoDebugServiceError):
            return "A rehearsal needs that service. Leave `Debug` out of WorldOptions, or set rehearsal = false."
        advice = [self._see_log]
        if self._settings.has_database and DATABASE not in self._settings.runners:
            advice.append("If the game needs its database in order to boot, set rehearsal.database = true.")
        is_name_unresolved = "lookup " in str(error)  # That is how Go's error begins.
        if is_name_unresolved and "nats" in str(error).lower():
            advice.append("If the game's code sets the address of NATS, leave that to NATS_URL.")
        elif is_name_unresolved:
            advice.append("If it needs another host, set rehearsal.dns = true.")
        return " ".join(filter(None, advice))

    def _refusal(self) -> RehearsalResult:
        problems = self._findings.problems()
        if any(self._is_going_back(each) and not self._worlds.request_for(each) for each in self._worlds.journals):
            problems[-1] += f"\n{_WITH_SNAPSHOTS}"
        return RehearsalResult(problems, undescribed=sorted(self._undescribed))

    def _summary(self, chosen: list[str], saved_count: int) -> str:
        shard = self._settings.shard
        if not chosen:
            return f"The release of {shard} passed its rehearsal, on an empty world."
        summary = f"The release of {shard} passed its rehearsal, on a copy of {', '.join(chosen)}."
        if len(chosen) < saved_count:
            summary += f" That covers every component of its {saved_count} saved worlds."
        return summary

    def _notes(self) -> list[str]:
        notes = self._findings.accepted()
        if place := self._worlds.where_no_backup_is():
            notes.append(f"There is no backup in {place}, so {self._settings.shard} starts empty.")
        if self._added_components:
            added = named(sorted(self._added_components))
            notes.append(f"It adds {added}. Once a world holds that, going back will need `rollback --with-snapshots`.")
        return notes
