"""Images of small Go programs, built with the real Go."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import time

import pytest

from worldstack.automation.images.compiling import compile_image
from worldstack.automation.images.last_builds import read_code
from worldstack.errors import collected_warnings

ORDINARY = """package main

import (
	"fmt"
	"mime"
	"net"
	"os"
	"os/user"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	fmt.Println(time.Unix(0, 0).In(must(time.LoadLocation("Europe/Paris"))).Hour())
	fmt.Println(must(user.Current()).Username, must(user.LookupGroupId("65534")).Name)
	fmt.Println(mime.TypeByExtension(".woff2"), must(net.LookupPort("tcp", "postgresql")))
	must(os.CreateTemp("", ""))
	must(os.CreateTemp(must(os.UserHomeDir()), ""))
}
"""


def write_module(folder, **files):
    folder.mkdir()
    (folder / "go.mod").write_text("module example.com/game\n\ngo 1.21\n")
    for name, text in files.items():
        (folder / f"{name}.go").write_text(text)
    return folder


def compiled(package):
    architecture = subprocess.check_output(["go", "env", "GOHOSTARCH"], text=True).strip()
    return compile_image(package, "/shard", architecture)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can chroot.")
def test_ordinary_go_code_finds_time_zones_its_user_a_home_and_a_temporary_folder(tmp_path):
    image = compiled(write_module(tmp_path / "game", main=ORDINARY))
    with tarfile.open(fileobj=io.BytesIO(image.layer)) as layer:
        layer.extractall(tmp_path / "root", filter="fully_trusted")
    settings = json.loads(image.config)["config"]
    command = [shutil.which("chroot"), "--userspec={User}:{User}".format(**settings), tmp_path / "root", "/shard"]
    printed = subprocess.check_output(command, env=dict(each.split("=") for each in settings["Env"]), text=True)
    assert printed == "1\nnobody nobody\nfont/woff2 5432\n"


def test_the_same_code_in_another_folder_gives_the_same_image(tmp_path):
    one, other = (compiled(write_module(tmp_path / name, main=ORDINARY)) for name in ("one", "other"))
    assert one.content_hash == other.content_hash


def test_a_package_that_would_be_built_from_its_stub_is_named_and_the_standard_library_is_not(tmp_path):
    package = write_module(
        tmp_path / "game",
        main=ORDINARY,
        real='package main\n\nimport "C"\n',
        stub="//go:build !cgo\n\npackage main\n",
    )
    with collected_warnings() as warnings:
        compiled(package)
    assert [str(each).partition(",")[0] for each in warnings] == ["The Go package example.com/game has C code"]


def test_the_tags_in_goflags_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("GOFLAGS", "-mod=mod -tags=live,eu")
    code = '//go:build live && eu\n\npackage main\n\nfunc main() { println("built with tags") }\n'
    assert b"built with tags" in compiled(write_module(tmp_path / "game", main=code)).layer


@pytest.fixture
def two_programs(tmp_path):
    """Only the first imports `rules`, which embeds a file."""
    module = write_module(tmp_path / "game", main='package main\nimport _ "example.com/game/rules"\nfunc main() {}\n')
    rules = 'package rules\nimport _ "embed"\n//go:embed speed.txt\nvar Speed string\n'
    for folder, text in {"rules": rules, "other": "package main\nfunc main() {}\n"}.items():
        (module / folder).mkdir()
        (module / folder / "code.go").write_text(text)
    (module / "rules/speed.txt").write_text("1")
    return module


def code_of(module):
    architecture = subprocess.check_output(["go", "env", "GOHOSTARCH"], text=True).strip()
    return read_code(module, [module, module / "other"], architecture)


def test_a_programs_code_changes_with_what_it_imports_and_with_nothing_else(two_programs):
    before = code_of(two_programs)
    moment = time.time() + 60
    speed = two_programs / "rules/speed.txt"
    speed.write_text("2")
    os.utime(speed, (moment, moment))
    after = code_of(two_programs)
    assert [folder for folder in after if after[folder].build_ids != before[folder].build_ids] == [two_programs]
    assert [folder for folder in before if before[folder].has_changed_since(moment - 1)] == [two_programs]


def test_code_is_read_from_a_shell_that_came_through_a_symlink(two_programs, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(two_programs)
    monkeypatch.setenv("PWD", str(tmp_path / "link"))
    assert len(code_of(two_programs)) == 2


def test_code_is_read_when_one_program_has_a_profile_to_optimise_by(two_programs):
    (two_programs / "other/default.pgo").touch()
    assert len(code_of(two_programs)) == 2
