import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.graphs import graph, normal
from support.ml_models import ml, ml_model

import tensorlib as tl
from onnx_frontend._cli import demo, demo_model, main

X, B, W = normal(0, (4, 64)), normal(1, (4, 64)), normal(2, (64, 64))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """(float[batch,64] x, float[batch,64] b) => (float[batch,64] file) {
        a = MatMul(x, w) file = Sub(a, b) }"""
    onnx.save(graph(text, w=W), "m.onnx")
    np.savez("feeds.npz", b=B, x=X)
    np.save("first.npy", X)
    np.save("b.npy", B)
    Path("set").mkdir()
    for index, array in enumerate((X, B)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"set/input_{index}.pb")


@pytest.fixture
def command(capsys):
    def call(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize("feeds", ["feeds.npz", "b.npy first.npy", "b=b.npy x=set/input_0.pb", "set"])
def test_run_reads_every_kind_of_feed(command, feeds):
    assert "[4, 64]" in command(f"run m.onnx -o out.npz --feeds {feeds}")
    np.testing.assert_allclose(np.load("out.npz")["file"], X @ W - B, atol=1e-4)


@pytest.mark.parametrize(("sizes", "rows"), [("", 1), ("--dim batch=5", 5), ("--shape x=7,64", 7)])
def test_generated_feeds_take_sizes(command, sizes, rows):
    assert f"[{rows}, 64]" in command(f"run m.onnx {sizes}")


def test_generated_feeds_suit_a_decoder(command):
    text = """(int64[batch,sequence] position_ids, int64[batch,total] attention_mask, int64[batch,past] keys)
        => (int64[] y) { all = Concat<axis = 1>(keys, position_ids) y = Mul(all, attention_mask) }"""
    onnx.save(graph(text), "decoder.onnx")
    command("run decoder.onnx --dim past=3 --dim sequence=2 -o out.npz")
    assert np.load("out.npz")["y"][:, 3:].tolist() == [[3, 4]]


def test_explain_bench_and_info(command):
    command("convert m.onnx half.onnx --half-io")
    assert "Sub is in fp32_ops" in command("explain half.onnx --fp32-ops Sub")
    assert command("explain m.onnx --source").startswith("def replay(")
    report = command("bench m.onnx --runs 2 --profile --weights float16")
    assert "GFLOP/s" in report and "over 2 runs" in report
    assert f"CPU target: {tl.cpu_target()}" in (report := command("info")) and "gelu" in report


def test_diagnose_and_convert(command):
    np.savez("hot.npz", x=X * 1e4, b=B)
    assert "first to break: MatMul node 'a' overflows" in command(
        "diagnose m.onnx --samples hot.npz --plot p.png"
    )
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "no node breaks" in command("diagnose m.onnx --all")
    assert "out of range on the samples (2)" in command(
        "convert m.onnx half.onnx --samples feeds.npz hot.npz"
    )
    command("run half.onnx --feeds hot.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["file"], X @ W * 1e4, atol=200)


@pytest.mark.parametrize("model", ["", "m.onnx", "half.onnx"])
def test_demo(command, monkeypatch, model):
    monkeypatch.setattr(demo, "_SECONDS_EACH", 0)
    monkeypatch.setattr(demo, "transformer", functools.partial(demo_model.transformer, 1, 96, 2, 256))
    command("convert m.onnx half.onnx")
    wide, half = (line.split() for line in command(f"demo {model}").splitlines()[2:4])
    assert (wide[0], half[0], half[-1]) == ("fp32", "fp16", "0") and 0 < float(half[5]) < 3e-3


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("run absent.onnx", "cannot read absent.onnx"),
        ("explain feeds.npz", "zip archive"),
        ("run m.onnx --feeds first.npy", "input 'b' expects"),
        ("run m.onnx --feeds absent.npz", "no such file"),
        ("run m.onnx --feeds objects.npy", "pickled objects"),
        ("run m.onnx --feeds objects.npz", "pickled objects"),
        ("run m.onnx --feeds junk.npz", "cannot read junk.npz"),
        ("run m.onnx --feeds junk.npy", "cannot read junk.npy"),
        ("run m.onnx --feeds junk.pb", "cannot read junk.pb"),
        ("run m.onnx --feeds feeds.npz b.npy", "given twice"),
        ("run m.onnx --feeds set first.npy", "3 arrays"),
        ("run m.onnx --dim rows=3", "no dimension 'rows'"),
        ("run m.onnx --dim batch=99999999999", "too large"),
        ("run m.onnx --shape x=3,5", "got the shape [3, 5]"),
        ("run m.onnx --feeds feeds.npz -o feeds.npz", "is an input"),
        ("run m.onnx -o absent/out.npz", "folder does not exist"),
        ("bench m.onnx --fp32-ops Nothing", "no operator or node"),
        ("convert m.onnx ./m.onnx", "is an input"),
        ("convert m.onnx set", "not a regular file"),
        ("convert m.onnx out.onnx --samples first.npy", "input 'b' expects"),
        ("diagnose m.onnx --samples feeds.npz --dim batch=2", "cannot go with --samples"),
        ("run clash.onnx -o out.npz", "both named 's.0'"),
        ("diagnose m.onnx --plot plot.doc", "saved as .png"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(capsys, line, problem):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", x=np.array([{}]))
    clash = '(float[2] x) => (seq(float[2]) s, float[2] "s.0") { s = SequenceConstruct(x) "s.0" = Neg(x) }'
    onnx.save(graph(clash), "clash.onnx")
    for suffix in ("npz", "npy", "pb"):
        Path(f"junk.{suffix}").write_bytes(b"junk")
    before = {file: file.read_bytes() for file in Path().glob("*.*")}
    assert main(line.split()) == 1
    (said,) = [
        each for each in capsys.readouterr().err.splitlines() if not each.startswith("generated feeds")
    ]
    assert said.startswith("tensorlib: error: ") and problem in said
    assert {file: file.read_bytes() for file in Path().glob("*.*")} == before


def test_the_module_is_the_command():
    line = [sys.executable, "-m", "onnx_frontend", "bench", "m.onnx", "--runs", "0"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "positive whole number" in done.stderr


def test_strings_and_dictionaries_are_fed(command):
    words = {"x": np.array(["b", "a"], object)}
    onnx.save(ml_model([ml("LabelEncoder", keys_strings=["a"], values_int64s=[7])], words), "words.onnx")
    onnx.save(ml_model([ml("DictVectorizer", string_vocabulary=["a"])], {"x": {"a": 1.0}}), "map.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(words["x"]), "words.pb")
    command("run words.onnx --feeds words.pb -o out.npz")
    assert np.load("out.npz")["y"].tolist() == [-1, 7]
    assert "int64" in command("run words.onnx") and "[1, 1]" in command("run map.onnx")
