import pytest
from support import BYTES, jsonl, prose
from training_files import numbered, write_file

from tok_assets.errors import Damaged
from tok_assets.exports.formats import FORMATS
from tok_assets.exports.manifest import stored_export
from tok_assets.exports.run import export
from tok_assets.exports.settings import ExportOptions


def flip_byte(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int((len(content) - 1) * share)] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("format", FORMATS)
def test_a_fault_in_any_file_is_found_and_makes_the_export_stale(tmp_path, monkeypatch, format):
    monkeypatch.setattr("os.fsync", lambda fd: None)
    file, out = write_file(tmp_path / "a.h5", numbered(200)), tmp_path / "out"
    arguments = format, [file.path], out, ExportOptions(batch_tokens=0)
    report = export(*arguments, fingerprint="1")
    assert stored_export(out).report == report
    faults = [lambda path: flip_byte(path, 0), flip_byte, lambda path: path.write_bytes(path.read_bytes() + b"\0")]
    for name in stored_export(out).files:
        for damage in faults:
            damage(out / name)
            with pytest.raises(Damaged, match=name):
                export(*arguments, verifies=True)
            assert stored_export(out) is None
            export(*arguments, fingerprint="1")
    export(*arguments, verifies=True)


def test_an_export_that_was_made_from_damaged_arrays_is_found(tmp_path):
    arguments = "megatron", [write_file(tmp_path / "a.h5", ["damaged"]).path], tmp_path / "out", ExportOptions()
    export(*arguments)
    write_file(tmp_path / "a.h5", ["correct"])
    with pytest.raises(Damaged, match=r"train\.bin"):
        export(*arguments, verifies=True)


def test_the_command_verifies_managed_exports_and_a_refresh_repairs_them(project):
    project.configure(f'{BYTES}[export]\nformats = ["megatron"]\n').write({"a.jsonl": jsonl(*prose(20))})
    project.command("build")
    path = project.out / "exports/megatron/train.bin"
    right = path.read_bytes()
    flip_byte(path)
    assert "train.bin is not what the arrays give" in project.command("verify", code=1).said
    project.command("refresh")
    assert path.read_bytes() == right
    project.command("verify")
