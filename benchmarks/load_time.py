"""The CPU time that loading takes for long graphs of several kinds. It should grow as the node count does.

Usage: python benchmarks/load_time.py [--sizes 7000 70000] [KIND...]
"""

import argparse
import gc
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx_frontend import InferenceSession

node = helper.make_node
WIDTH = 8


# Each kind gives the nodes of one link of a chain from `x` to `y`. Its other values start with `t`.
def elementwise(x, y, t):
    return [
        node("Mul", [x, "row"], [t + "a"]),
        node("Add", [t + "a", "row"], [t + "b"]),
        node("Tanh", [t + "b"], [y]),
    ]


def views(x, y, t):
    return [
        node("Unsqueeze", [x, "zero"], [t + "a"]),
        node("Transpose", [t + "a"], [t + "b"], perm=[0, 2, 1]),
        node("Reshape", [t + "b", "rows"], [y]),
    ]


def linear(x, y, t):
    return [
        node("MatMul", [x, "weight"], [t + "a"]),
        node("Add", [t + "a", "row"], [t + "b"]),
        node("Relu", [t + "b"], [y]),
    ]


def many_users(x, y, t):
    """Each link also reads the graph's input, in a way that no other link does."""
    slope = int(t[1:]) * 2**-20
    return [node("LeakyRelu", ["v0"], [t + "a"], alpha=slope), node("Max", [x, t + "a"], [y])]


def shape_arithmetic(x, y, t):
    return [
        node("Shape", [x], [t + "a"], end=1),
        node("Add", [t + "a", "one"], [t + "b"]),
        node("Slice", [x, "zero", t + "b", "zero"], [t + "c"]),
        node("Concat", [t + "a", "width"], [t + "d"], axis=0),
        node("Reshape", [t + "c", t + "d"], [y]),
    ]


def norms(x, y, t):
    """Decomposed, with the Casts that half exports have."""
    return [
        node("Cast", [x], [t + "a"], to=TensorProto.FLOAT),
        node("Mul", [t + "a", t + "a"], [t + "b"]),
        node("ReduceMean", [t + "b"], [t + "c"], axes=[-1]),
        node("Add", [t + "c", "epsilon"], [t + "d"]),
        node("Sqrt", [t + "d"], [t + "e"]),
        node("Div", [t + "a", t + "e"], [t + "f"]),
        node("Cast", [t + "f"], [y], to=TensorProto.FLOAT16),
    ]


def branches(x, y, t):
    def branch(operator):
        return helper.make_graph(
            [node(operator, [x], [t])], "branch", [], [helper.make_empty_tensor_value_info(t)]
        )

    return [node("If", ["flag"], [y], then_branch=branch("Neg"), else_branch=branch("Tanh"))]


KINDS = {
    each.__name__: each
    for each in (elementwise, views, linear, many_users, shape_arithmetic, norms, branches)
}


def chain(link, size):
    """A half model of about `size` nodes, as bytes."""
    first = link("x", "y", "t0")
    length = size // (len(first) + sum(len(a.g.node) for each in first for a in each.attribute))
    nodes = [each for i in range(length) for each in link(f"v{i}", f"v{i + 1}", f"t{i}")]
    constants = {
        "row": np.full(WIDTH, 0.5, np.float16), "weight": np.eye(WIDTH, dtype=np.float16),
        "zero": [0], "one": [1], "rows": [-1, WIDTH], "width": [WIDTH], "epsilon": np.float32(1e-5),
    }  # fmt: skip
    inputs = [
        helper.make_tensor_value_info("v0", TensorProto.FLOAT16, ["rows", WIDTH]),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
    ]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(
        nodes, "chain", inputs, [helper.make_empty_tensor_value_info(f"v{length}")], stored
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def seconds_to_load(model):
    gc.collect()
    start = time.process_time()
    session = InferenceSession(model)
    seconds = time.process_time() - start
    (result,) = session.run(None, {"v0": np.ones((3, WIDTH), np.float16), "flag": np.array(True)})
    assert result.shape == (3, WIDTH)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--sizes", nargs=2, type=int, default=[7000, 70000])
    options = parser.parse_args()
    small, large = options.sizes
    print(f"{'CPU seconds':18}{small:>9,}{large:>9,}  ratio")
    for kind in options.kinds:
        short, long = (seconds_to_load(chain(KINDS[kind], size)) for size in options.sizes)
        print(f"{kind:18}{short:9.2f}{long:9.2f}{long / short:7.1f}", flush=True)


if __name__ == "__main__":
    main()
