"""Naming a node in fp32_ops asks for float32 inside its subgraphs too."""

import numpy as np
import pytest
from support.graphs import graph, load
from support.repeats import same_when_recorded

X = np.float16([300, 1, 2])
WEIGHTS = {"up": np.eye(3, dtype=np.float16) * 512, "down": np.eye(3, dtype=np.float16) / 512}
WORK = "large = MatMul(x, up)  t = MatMul(large, down)"  # 300 * 512 is beyond half
BRANCHES = f"then_branch = a () => (t) {{ {WORK} }}, else_branch = b () => (e) {{ e = Neg(x) }}"
BODY = "body = b (int64 i, bool go, s) => (on, r) { on = Identity(go)"


@pytest.mark.parametrize(
    "name, nodes",
    [
        ("If", f"y = If(c) <{BRANCHES}>"),
        ("mine", f"[mine] y = If(c) <{BRANCHES}>"),
        ("Loop", f"y = Loop(two, c, x) <{BODY}  {WORK}  r = Identity(t) }}>"),
        ("Loop", f"y = Loop(two, c, x) <{BODY}  r = If(c) <{BRANCHES}> }}>"),
    ],
)
def test_the_work_inside_is_wide(name, nodes):
    model, feeds = (
        graph(f"(bool c, float16[3] x) => (y) {{ {nodes} }}", two=2, **WEIGHTS),
        {"c": True, "x": X},
    )
    assert not np.isfinite(load(model).run(None, feeds)[0]).all()
    session = load(model, fp32_ops=[name])
    np.testing.assert_array_equal(same_when_recorded(lambda: session.run(None, feeds))[0], X, strict=True)


@pytest.mark.parametrize("rows", [0, 3000])
def test_a_state_is_not_rounded_between_iterations(rows):
    """In half, a count stops at 2,048."""
    model = graph("""(float16[1] start, float16[N,1] x) => (y, all) {
        y, all = Scan(start, x) <num_scan_inputs = 1,
        body = b (s, row) => (t, float16[1] u) { t = Add(s, row)  u = Identity(t) }> }""")
    feeds = {"start": np.float16([0]), "x": np.ones((rows, 1), np.float16)}
    y, each = load(model, fp32_ops=["Scan"]).run(None, feeds)
    np.testing.assert_array_equal(y, np.float16([rows]), strict=True)
    np.testing.assert_array_equal(each, np.arange(1, rows + 1).astype(np.float16)[:, None], strict=True)
