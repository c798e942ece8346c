"""Complex tensors and spectra, against NumPy in float64."""

import pickle

import numpy as np
import pytest

import tensorlib as tl

RANDOM = np.random.default_rng(0)
Z = (RANDOM.normal(size=(3, 4)) + 1j * RANDOM.normal(size=(3, 4))).astype(np.complex64)
SOUND = RANDOM.normal(size=(2, 200)).astype(np.float32)


def check(got, want, dtype=None):
    assert got.dtype is (dtype or (tl.complex64 if np.iscomplexobj(want) else tl.float32))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize(
    "line",
    [
        "z * z[0] - 2 / z + 1j",
        "lib.exp(1j * z.real) * z.imag",
        "abs(z) ** 2 + lib.angle(z)",
        "z.conj() ** -1 + lib.sqrt(z)",
        "z @ z.T",
        "z.T.reshape(-1)[::2]",
        "z[[2, 0]]",
        "lib.concatenate([z, z[:1]])",
        "lib.where(z.real > 0, z, 0)",
    ],
)
def test_arithmetic_and_movement(line):
    check(eval(line, {"lib": tl, "z": tl.tensor(Z)}), eval(line, {"lib": np, "z": Z.astype(complex)}))


def test_the_parts_are_views():
    pairs = tl.zeros(2, 2)
    z = tl.view_as_complex(pairs)
    z.imag = tl.tensor([1.0, 2.0])
    z *= 1 + 1j
    assert pairs.tolist() == tl.view_as_real(z).tolist() == [[-1, 1], [-2, 2]]
    assert pickle.loads(pickle.dumps(z)).tolist() == [-1 + 1j, -2 + 2j]
    check(tl.polar(tl.tensor(Z).abs(), tl.tensor(Z).angle()), Z)


def test_promotion():
    assert (tl.ones(1).half() * 1j).dtype is tl.tensor([1j]).dtype is tl.complex64
    assert (tl.ones(1).double() * 1j).dtype is (tl.tensor(Z) + tl.ones(4).double()).dtype is tl.complex128
    check(tl.tensor(Z).T.to(tl.complex128), Z.T, tl.complex128)
    check(tl.ones(2).to(tl.cfloat) + tl.full((2,), 2j), np.full(2, 1 + 2j))


@pytest.mark.parametrize(
    "call", [tl.Tensor.float, tl.relu, lambda z: z < 1, lambda z: z.softmax(0), lambda z: z.real.copy_(z)]
)
def test_no_call_drops_the_imaginary_parts(call):
    with pytest.raises(NotImplementedError, match="complex64"):
        call(tl.tensor(Z))


def test_converting_a_module_keeps_its_complex_buffers():
    module = tl.nn.Module()
    module.register_buffer("turns", tl.tensor(Z))
    check(module.half().turns, Z)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "fft2", "rfftn", "irfft2"])
def test_transforms(name, norm):
    x = SOUND.astype(np.float16) if name.startswith("r") else Z
    want = getattr(np.fft, name)(x.astype(np.result_type(x, float)), norm=norm)
    check(getattr(tl.fft, name)(tl.tensor(x), norm=norm), want)


def test_frequencies_and_windows():
    check(tl.fft.fftshift(tl.fft.fftfreq(5)), np.arange(-2, 3) / 5)
    check(tl.hann_window(4), np.array([0, 0.5, 1, 0.5]))
    check(tl.hamming_window(9, periodic=False), np.hamming(9))
    check(tl.kaiser_window(8, False, 5), np.kaiser(8, 5))
    assert tl.blackman_window(1).tolist() == [1]


def test_stft_follows_its_definition():
    window, padded = tl.hann_window(12), np.pad(SOUND, [(0, 0), (8, 8)], "reflect")
    frames = np.stack([padded[:, start : start + 16] for start in range(0, 201, 5)], -1)
    basis = np.exp(-2j * np.pi * np.outer(range(9), range(16)) / 16) * np.pad(window, 2)
    check(tl.stft(tl.tensor(SOUND), 16, 5, 12, window, return_complex=True), basis @ frames)


@pytest.mark.parametrize("options", [{}, {"normalized": True, "hop_length": 7}, {"onesided": False}])
def test_istft_undoes_stft(options):
    spectra = tl.stft(tl.tensor(SOUND), 32, window=tl.hann_window(32), return_complex=True, **options)
    check(tl.istft(spectra, 32, window=tl.hann_window(32), length=200, **options), SOUND)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("contiguous", lambda: tl.view_as_complex(tl.ones(2, 2).T)),
        ("float32", lambda: tl.view_as_complex(tl.ones(2).half())),
        ("real tensor", lambda: tl.fft.rfft(tl.tensor(Z))),
        ("cannot transform", lambda: tl.fft.fft(tl.ones(3), n=0)),
        ("return_complex", lambda: tl.stft(tl.ones(99), 16)),
        ("too short", lambda: tl.stft(tl.ones(5), 16, return_complex=True)),
        ("gaps", lambda: tl.istft(tl.tensor(Z), 4, 4, window=tl.hann_window(4))),
    ],
)
def test_errors_name_their_cause(message, call):
    with pytest.raises(RuntimeError, match=message):
        call()
