import math

import pytest

import tensorlib as tl


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.float64], ids=str)
def test_the_caption_tells_what_a_summary_hides(dtype):
    x = tl.zeros(50, 50, dtype=dtype)
    x[20, 20:25] = tl.tensor([math.nan, math.inf, -math.inf, -3, 96])
    caption, elements = x._repr_html_().split("<pre>")
    assert (
        f"{dtype.name}[50, 50] · {x.nbytes:,} bytes · from -3 to 96 · <b>1 NaN</b> · <b>2 inf</b>" in caption
    )
    assert "..." in elements and "nan" not in elements


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (tl.tensor([[1, 2], [3, 4]]), "<pre>[[1, 2],\n [3, 4]]</pre>"),
        (tl.tensor(0.5), "<pre>0.5000</pre>"),
        (tl.empty(0, 3), "<pre>[]</pre>"),
        (tl.ones(1).expand(10**12), "<pre>[1., 1., 1., ..., 1., 1., 1.]</pre>"),
    ],
    ids=["integers", "scalar", "empty", "larger than memory"],
)
def test_elements(tensor, text):
    assert text in tensor._repr_html_()
