"""Past a limit comes a refusal. Each case runs in a child with a cap on its memory and its CPU time."""

import gc
import signal
import sys

import numpy as np
import pytest
from fuzz.supervisor import run_cases
from onnx import helper
from support.graphs import graph, load, run

import tensorlib as tl
from onnx_frontend import InputError, ModelError
from onnx_frontend._loading import importer

ONE = np.ones(1, np.float32)
FUNCTION = '<domain: "mine", opset_import: ["": 17, "mine": 1]>'


def capped(action):
    """What `action` returns or refuses with, as text."""

    def case(generator, describe):
        try:
            return str(action())
        except (ModelError, InputError, MemoryError, KeyboardInterrupt) as error:
            return f"{type(error).__name__}: {error}"

    outcomes, findings = run_cases(case, count=1, seed=0)
    assert not findings
    return next(iter(outcomes))


def function_tower(height, calls, bottom="b = Neg(a)"):
    """Each function calls the one below it `calls` times."""
    text = f"(float[1] x) => (float[] y) {{ y = mine.F{height}(x) }} {FUNCTION} F0(a) => (b) {{ {bottom} }}"
    for level in range(height):
        steps = " ".join(f"v{i + 1} = mine.F{level}(v{i})" for i in range(calls))
        text += f" {FUNCTION} F{level + 1}(v0) => (v{calls}) {{ {steps} }}"
    return graph(text)


def nested_loops(depth):
    """Each state grows, so no guess at its shape holds."""
    nodes = f"b{depth} = Concat<axis = 0>(a{depth}, x)"
    for level in reversed(range(depth)):
        inner = level + 1
        body = f"""g (int64 i{inner}, bool go{inner}, float[] a{inner})
            => (bool on{inner}, float[] b{inner}) {{
            on{inner} = Identity(go{inner})  {nodes} }}"""
        nodes = f'b{level} = Loop<body = {body}>(one, "", {f"a{level}" if level else "x"})'
    return graph(f"(float[1] x) => (float[] b0) {{ {nodes} }}", one=1)


def test_functions_nest_up_to_the_limit():
    assert run(function_tower(31, 1), x=ONE)[0].tolist() == [-1]
    for height in (32, 2000):
        with pytest.raises(ModelError, match="nest more than 32 deep"):
            load(function_tower(height, 1))


def test_nested_loops_do_not_multiply_the_load():
    assert capped(lambda: run(nested_loops(30), x=ONE)[0].tolist()) == "[1.0, 1.0]"


def test_subgraphs_past_the_nesting_limit_are_refused():
    model = graph("(bool c) => (bool y) {}")
    inner = model.graph
    for _ in range(200):
        inner.node.append(helper.make_node("If", ["c"], ["y"]))
        inner = inner.node[0].attribute.add(name="then_branch", type=5).g
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match="subgraphs.* nest"):
            load(source)


def test_runaway_functions_are_refused():
    assert "the limit is 1,000,000" in capped(lambda: load(function_tower(30, 10)))
    assert "'F1' calls itself" in capped(lambda: load(function_tower(1, 1, "b = mine.F1(a)")))


def test_a_graph_argument_that_doubles_at_each_level_is_refused(monkeypatch):
    monkeypatch.setattr(importer, "MAX_EXPANDED_NODES", 1000)  # the real limit takes a while to reach
    nodes = "y = Neg(x)"
    for _ in range(14):
        nodes = f"y = mine.Twice<branch = g () => (float[] y) {{ {nodes} }}>(c)"
    model = graph(f"""(float[1] x, bool c) => (float[] y) {{ {nodes} }} {FUNCTION} Twice<branch>(c) => (b) {{
        b = If<then_branch: graph = @branch, else_branch: graph = @branch>(c) }}""")
    assert capped(lambda: load(model)).endswith("expand past the limit of 1,000 nodes")


def test_a_functions_weight_is_held_once_however_often_it_is_called():
    model = function_tower(3, 8, "w = Constant()  b = Max(a, w)")
    weight = helper.make_tensor("", 1, [1 << 20], bytes(4 << 20), raw=True)
    model.functions[0].node[0].attribute.append(helper.make_attribute("value", weight))
    assert capped(lambda: bool(load(model))) == "True"


def test_constants_that_keep_doubling_are_not_all_folded():
    steps = " ".join(f"n{i} = Neg(v{i})  v{i + 1} = Concat<axis = 0>(v{i}, n{i})" for i in range(45))
    model = graph(f"() => (int64[] y) {{ {steps}  y = Size(v45) }}", v0=ONE)
    assert capped(lambda: run(model)[0]) == str(2**45)


def test_rank_is_limited():
    model = graph("(float[1] x, int64[N] s) => (float[] y) { y = Reshape(x, s) }")
    assert run(model, x=ONE, s=np.ones(32, np.int64))[0].ndim == 32
    with pytest.raises(InputError, match="at most 32 dimensions"):
        run(model, x=ONE, s=np.ones(33, np.int64))


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = ConstantOfShape(s)",
        "y = Expand(x, s)",
        "wide = Expand(x, s)  y = ReduceSum(wide)",
        "y = Tile(x, s)",
        "p = Concat<axis = 0>(s, s)  y = Pad(x, p)",
        "n = Squeeze(s)  y = Range(zero, n, one)",
        "n = Squeeze(s)  y = HannWindow(n)",
        "n = Squeeze(s)  y = OneHot(one, n, pair)",
        "p = Concat<axis = 0>(s, none) e = ConstantOfShape(p) l = SplitToSequence(e) y = SequenceLength(l)",
    ],
)
def test_a_result_beyond_the_machines_memory_is_refused(nodes, is_fed):
    sizes = {"s": np.array([2**50])}
    constants = {"zero": 0, "one": 1, "none": [0], "pair": np.ones(2, np.float32)} | ({} if is_fed else sizes)
    model = graph(f"(float[1] x{', int64[1] s' * is_fed}) => (float[] y) {{ {nodes} }}", **constants)
    refusal = capped(lambda: run(model, x=ONE, **(sizes if is_fed else {})))
    assert refusal.startswith("ModelError") and "too much memory" in refusal


def test_one_allocation_is_limited_to_the_machines_memory():
    assert "this machine's memory is" in capped(lambda: tl.empty(2**44))
    assert "this machine's memory is" in capped(lambda: tl.ones(1).expand(2**44) + 1)
    assert capped(lambda: tl.empty(2**40, 0).unbind()).startswith("MemoryError: unbind")


@pytest.mark.parametrize("operation", ["ConstantOfShape(s)", "Expand(x, s)"])
def test_a_failed_allocation_is_an_exception_and_the_session_still_works(operation):
    session = load(graph(f"(float[1] x, int64[1] s) => (float[] y) {{ y = {operation} }}"))

    def fail_then_work():
        with pytest.raises(ModelError, match="too much memory"):
            session.run(None, {"x": ONE, "s": np.array([1 << 29])})  # 2 GB, which is over the cap
        return session.run(None, {"x": ONE, "s": np.array([3])})[0].shape

    assert capped(fail_then_work) == "(3,)"


def test_ctrl_c_stops_an_endless_loop():
    session = load(
        graph("""(float[1] x, int64 n) => (float[] y) {
        y = Loop<body = g (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Less(i, n)  b = Neg(a) }>("", "", x) }""")
    )

    def interrupt_then_work():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            session.run(None, {"x": ONE, "n": np.array(2**63 - 1)})
        return session.run(None, {"x": ONE, "n": np.array(2)})[0].tolist()

    assert capped(interrupt_then_work) == "[-1.0]"


def test_a_long_chain_needs_no_deep_recursion():
    steps = [
        f"a{i} = Transpose(v{i})  b{i} = Cast<to = 1>(a{i})  v{i + 1} = Cast<to = 10>(b{i})"
        for i in range(600)
    ]
    model = graph(f"(float16[N, 2] v0) => (float16[] v600) {{ {' '.join(reversed(steps))} }}")
    x = np.arange(6, dtype=np.float16).reshape(3, 2)
    np.testing.assert_array_equal(run(model, v0=x)[0], x)


def test_many_subgraphs_share_their_names_and_still_read_the_right_values():
    """With a name for each, compiling the replay would take quadratic time."""
    steps = [
        f"""v{i + 2} = If<then_branch = g () => (int64 a) {{ a = Add(v{i}, v{i + 1}) }},
            else_branch = g () => (int64 b) {{ b = Sub(v{i}, v0) }}>(c)"""
        for i in range(60)
    ]
    session = load(graph(f"(int64 v0, int64 v1, bool c) => (int64 v61, int64 v30) {{ {' '.join(steps)} }}"))
    assert session.run(None, {"v0": 0, "v1": 1, "c": True}) == [2_504_730_781_961, 832_040]  # Fibonacci
    assert session.run(None, {"v0": 1, "v1": 100, "c": False}) == [70, -14]
    assert len(session._model.replay._plain.function.__code__.co_varnames) < 10


def test_releasing_memory_runs_no_python_that_could_swallow_ctrl_c():
    tensors, calls = [tl.ones(8)], []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        tensors.clear()
    finally:
        sys.setprofile(None)
    assert calls == []
