"""What every later release has to keep: public names, arguments, flags, and the pickle format."""

import base64
import inspect
import io
import operator
import pickle
import re

import numpy as np
import onnxruntime
import pytest
from support.graphs import graph, load

import onnx_frontend
from onnx_frontend import backend
from onnx_frontend._cli import main

MEMBERS = {
    "Conversion": """bytes_after bytes_before changed_shapes culprits error_before_search float32_nodes
        is_within_tolerance output_errors tolerance unfit_constants""",
    "Diagnosis": "first_break fp32_ops nodes output_errors plot table value",
    "IOBinding": """bind_cpu_input bind_input bind_ortvalue_input bind_ortvalue_output bind_output
        clear_binding_inputs clear_binding_outputs copy_outputs_to_cpu get_outputs synchronize_inputs
        synchronize_outputs""",
    "InferenceSession": """disable_fallback enable_fallback end_profiling explain get_inputs get_modelmeta
        get_outputs get_overridable_initializers get_profiling_start_time_ns get_provider_options
        get_providers get_session_options io_binding profile run run_async run_with_iobinding
        run_with_ort_values set_providers source""",
    "ModelMetadata": """custom_metadata_map description domain graph_description graph_name producer_name
        version""",
    "NodeArg": "name shape type",
    "NodeReport": "breaks error headroom magnitude maximum minimum name op problem protection value",
    "OrtValue": """data_ptr data_type device_name element_type from_dlpack has_value is_sparse_tensor
        is_tensor is_tensor_sequence numpy ortvalue_from_numpy ortvalue_from_numpy_with_onnx_type
        ortvalue_from_shape_and_type shape tensor_size_in_bytes update_inplace""",
    "Plan": "inserted_casts steps",
    "Profile": "by_operator runs seconds steps",
    "Registry": "op",
    "RunOptions": """add_run_config_entry get_run_config_entry log_severity_level log_verbosity_level logid
        only_execute_path_to_fetches terminate""",
    "SessionOptions": """add_external_initializers add_external_initializers_from_files_in_memory
        add_free_dimension_override_by_denotation add_free_dimension_override_by_name add_initializer
        add_session_config_entry enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse enable_profiling
        execution_mode execution_order get_session_config_entry graph_optimization_level has_providers
        inter_op_num_threads intra_op_num_threads log_severity_level log_verbosity_level logid
        optimized_model_filepath profile_file_prefix register_custom_ops_library use_deterministic_compute
        use_per_session_threads""",
    "Step": "input_dtypes is_inserted_cast nodes note op output_dtypes",
    "StepProfile": "calls flops nbytes seconds shape step",
}
OTHER_NAMES = """ExecutionMode ExecutionOrder GraphOptimizationLevel InputError ModelError ModelWarning
    __version__ convert diagnose disable_telemetry_events get_all_providers get_available_providers get_device
    install set_default_logger_severity set_default_logger_verbosity to_half"""

# The first release wrote this, so it is never to be generated again: y = mine.Flip(Mul(x, w)) with w = [2, 3]
# as external data, operator.neg as Flip, and every option set.
FIRST_PICKLE = """
gASVaQMAAAAAAACMDW9ubnhfZnJvbnRlbmSUjBBJbmZlcmVuY2VTZXNzaW9ulJOUKYGUfZQojAd2ZXJzaW9ulEsBjAVtb2RlbJRDrAgKOoQB
ChAKAXgKAXcSAWEiA011bDoAChIKAWESAXkiBEZsaXA6BG1pbmUSAWcqNwgCEApCAXdqEgoIbG9jYXRpb24SBncuZGF0YWoLCgZvZmZzZXQS
ATBqCwoGbGVuZ3RoEgE0cAFaDwoBeBIKCggIChIECgIIAmIPCgF5EgoKCAgKEgQKAggCQgQKABARQhEKDWNvbS5taWNyb3NvZnQQAUIICgRt
aW5lEAGUjA1leHRlcm5hbF9kYXRhlH2UKIwGdy5kYXRhlIwBMJSMATSUSwKFlHSUQwQAQABClHOMCGZwMzJfb3BzlF2UjANNdWyUYYwIcmVn
aXN0cnmUaACMCFJlZ2lzdHJ5lJOUKYGUfZQoaAVLAYwJb3BlcmF0b3JzlF2UKIwJX29wZXJhdG9ylIwDbmVnlJOUjARGbGlwlIwEbWluZZRL
AV2UjAl0ZW5zb3JsaWKUjAdmbG9hdDMylJOUYV2UdJRhdWKMB3dlaWdodHOUjAdmbG9hdDE2lIwIb3B0aW1pemWUiIwOY29uZmlnX2VudHJp
ZXOUfZSMA2tleZSMBXZhbHVllHOMD3Nlc3Npb25fb3B0aW9uc5R9lCiMFGludHJhX29wX251bV90aHJlYWRzlEsAjBhncmFwaF9vcHRpbWl6
YXRpb25fbGV2ZWyUS2OMFGludGVyX29wX251bV90aHJlYWRzlEsAjA5leGVjdXRpb25fbW9kZZRLAIwUZW5hYmxlX2NwdV9tZW1fYXJlbmGU
iIwSZW5hYmxlX21lbV9wYXR0ZXJulIiMEGVuYWJsZV9tZW1fcmV1c2WUiIwQZW5hYmxlX3Byb2ZpbGluZ5SJjBl1c2VfZGV0ZXJtaW5pc3Rp
Y19jb21wdXRllImMEmxvZ19zZXZlcml0eV9sZXZlbJRK/////4wTbG9nX3ZlcmJvc2l0eV9sZXZlbJRLAIwFbG9naWSUjARrZXB0lIwYb3B0
aW1pemVkX21vZGVsX2ZpbGVwYXRolIwAlIwTcHJvZmlsZV9maWxlX3ByZWZpeJSMFG9ubnhydW50aW1lX3Byb2ZpbGVflHV1Yi4=
"""
# It wrote this too: the input, plan, profile and summary of a session of y = Relu(x), and get_device.
FIRST_REPORTS = """
gASVxgIAAAAAAABdlCiMIG9ubnhfZnJvbnRlbmQuX2xvYWRpbmcuaW50ZXJmYWNllIwHTm9kZUFyZ5STlCmBlH2UKIwEbmFtZZSMAXiUjAR0
eXBllIwNdGVuc29yKGZsb2F0KZSMBXNoYXBllF2USwJhdWKME29ubnhfZnJvbnRlbmQuX3BsYW6UjARQbGFulJOUKYGUfZSMBXN0ZXBzlGgM
jARTdGVwlJOUKYGUfZQojAJvcJSMBFJlbHWUjAxpbnB1dF9kdHlwZXOUjAl0ZW5zb3JsaWKUjAdmbG9hdDMylJOUhZSMDW91dHB1dF9kdHlw
ZXOUaBuFlIwFbm9kZXOUjAF5lIWUjBBpc19pbnNlcnRlZF9jYXN0lImMBG5vdGWUjACUdWKFlHNijBZvbm54X2Zyb250ZW5kLl9wcm9maWxl
lIwHUHJvZmlsZZSTlCmBlH2UKGgRaCaMC1N0ZXBQcm9maWxllJOUKYGUfZQojARzdGVwlGgTKYGUfZQoaBZoF2gYaBuFlGgdaBuFlGgfaCFo
IoloI2gkdWJoCksChZSMBWNhbGxzlEsBjAdzZWNvbmRzlEc++t+7cAAAAIwFZmxvcHOUSwCMBm5ieXRlc5RLEHVihZSMBHJ1bnOUSwF1YowV
b25ueF9mcm9udGVuZC5fdGFibGVzlIwKRml4ZWRUYWJsZZSTlCmBlH2UjAlfY29udGVudHOUXZQoaBZoNYwCbXOUjAVzaGFyZZSMB0dGTE9Q
L3OUjARHQi9zlGVdlF2UKGgXjAExlIwFMC4wMjaUjAYxMDAuMCWUaCSMAzAuMJRlYV2UjDEwLjAyNiBtcyBpbiAxIHN0ZXBzOyBlYWNoIGlz
IHRoZSBtZWRpYW4gb2YgMSBydW5zlGGHlHNijBpvbm54X2Zyb250ZW5kLl9ydW50aW1lX2FwaZSMCmdldF9kZXZpY2WUk5RlLg==
"""
FEEDS = {"x": np.float16([1, 2])}


def relu():
    return graph("(float[2] x) => (float[2] y) { y = Relu(x) }")


def members_of(item):
    return sorted(name for name in dir(item) if not name.startswith("_"))


def test_the_modules_names():
    assert sorted(onnx_frontend.__all__) == sorted([*MEMBERS, *OTHER_NAMES.split()])
    assert set(members_of(onnx_frontend)) - set(onnx_frontend.__all__) == {"backend", "ops", "passes"}
    expected = "Backend BackendRep is_compatible prepare run_model run_node supports_device"
    assert sorted(backend.__all__) == expected.split()


def test_the_members_of_everything_that_is_returned(tmp_path):
    session, diagnosis = load(relu()), onnx_frontend.diagnose(relu(), [FEEDS])
    plan, profile = session.explain(), session.profile(FEEDS, runs=1)
    items = [
        session, session.get_inputs()[0], session.get_modelmeta(), session.get_session_options(), plan,
        plan.steps[0], profile, profile.steps[0], diagnosis, diagnosis.nodes[0], onnx_frontend.Registry(),
        onnx_frontend.RunOptions(), onnx_frontend.convert(relu(), tmp_path / "half.onnx"),
        session.io_binding(), onnx_frontend.OrtValue.ortvalue_from_numpy(FEEDS["x"]),
    ]  # fmt: skip
    found = {type(each).__name__: members_of(each) for each in items}
    assert found == {name: members.split() for name, members in MEMBERS.items()}
    assert members_of(profile.by_operator()) == members_of(diagnosis.table()) == []
    assert members_of(backend.prepare(relu())) == ["run", "session"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (
            "InferenceSession",
            "path_or_bytes sess_options providers provider_options fp32_ops registry weights products",
        ),
        ("InferenceSession.run", "self output_names input_feed run_options"),
        ("InferenceSession.profile", "self input_feed runs"),
        ("install", "fp32_ops registry weights products session_options"),
        ("Registry.op", "self name domain since dtypes output_dtypes"),
        ("Diagnosis.value", "self name sample half"),
        ("Diagnosis.plot", "self axes"),
        ("to_half", "model samples keep_io_types fp32_ops registry verbose tolerance"),
        ("convert", "model path samples keep_io_types fp32_ops registry external_data tolerance"),
        ("diagnose", "model samples registry tolerance"),
    ],
)
def test_the_arguments(name, arguments):
    assert list(inspect.signature(operator.attrgetter(name)(onnx_frontend)).parameters) == arguments.split()


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("demo", "feeds dim shape"),
        ("run", "fp32-ops weights products feeds dim shape output"),
        ("explain", "fp32-ops weights products source"),
        ("bench", "fp32-ops weights products feeds dim shape runs profile"),
        ("info", ""),
        ("exec", "fp32-ops weights products"),
        ("diagnose", "samples feeds dim shape all plot tolerance"),
        ("convert", "samples feeds fp32-ops half-io external-data tolerance"),
    ],
)
def test_the_flags(capsys, command, flags):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(re.findall(r"--([\w-]+)", capsys.readouterr().out)) == {"help", "threads", *flags.split()}


def test_flags_have_no_abbreviations():
    with pytest.raises(SystemExit, match="2"):
        main(["info", "--thr", "1"])


def test_the_first_releases_pickle_opens():
    session = pickle.loads(base64.b64decode(FIRST_PICKLE))
    assert session.run(None, FEEDS)[0].tolist() == [-2, -6]
    assert any("Mul is in fp32_ops" in step.note for step in session.explain().steps)
    options = session.get_session_options()
    assert (options.logid, options.get_session_config_entry("key")) == ("kept", "value")


def test_the_first_releases_reports_open():
    declared, plan, profile, summary, function = pickle.loads(base64.b64decode(FIRST_REPORTS))
    assert isinstance(declared, onnx_frontend.NodeArg) and declared.name == "x"
    assert plan == load(relu()).explain() and profile.steps[0].step == plan.steps[0]
    assert "Relu" in repr(summary) and function is onnx_frontend.get_device


def globals_in(data):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return found


def test_a_pickle_names_only_what_is_public():
    again = pickle.dumps(pickle.loads(base64.b64decode(FIRST_PICKLE)))
    ours = {"onnx_frontend.InferenceSession", "onnx_frontend.Registry", "tensorlib.float32"}
    assert globals_in(again) == ours | {"_operator.neg"}


def test_onnx_runtimes_own_options_are_pickled_as_plain_ones():
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    theirs = onnxruntime.SessionOptions()
    theirs.graph_optimization_level = level
    for options in (theirs, onnx_frontend.SessionOptions(graph_optimization_level=level)):
        data = pickle.dumps(onnx_frontend.InferenceSession(relu(), options))
        assert globals_in(data) == {"onnx_frontend.InferenceSession"}
        assert pickle.loads(data).get_session_options().graph_optimization_level == 1
