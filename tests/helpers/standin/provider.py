"""ONNX Runtime's CUDA provider, with the CPU's playing its part."""

import types

import onnx

from edge_pano.fusing.sessions import import_onnxruntime
from edge_pano.runtime.gpu import libraries
from tests.helpers.standin.tensorrt import precision_of

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
NEWEST_OPSETS = {"Resize": 18, "Pad": 18}  # of the kernels in 1.24; microsoft/onnxruntime#27415 and #26393


def cuda_provider(monkeypatch):
    """Its state, which holds the switches that make it go wrong."""
    runtime = import_onnxruntime()
    state = types.SimpleNamespace(loads=True, opsets=NEWEST_OPSETS, wrong=(), available=[CUDA, CPU], sessions=[])

    class Session(runtime.InferenceSession):
        def __init__(self, model, options, providers, **others):
            self.precision = None
            if providers == [CUDA]:
                parsed = onnx.load_from_string(model)
                opset = parsed.opset_import[0].version
                whole = all(opset <= state.opsets.get(node.op_type, opset) for node in parsed.graph.node)
                strict = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
                if strict and not (state.loads and whole):
                    raise RuntimeError("This session contains graph nodes that are assigned to the default CPU EP")
                self.precision, options = precision_of(parsed.graph), None
                state.sessions.append(self)
            super().__init__(model, options, [CPU], **others)

        def get_providers(self):
            return [CUDA, CPU] if state.loads else [CPU]

        def run(self, *arguments):
            return [each * (self.precision not in state.wrong) for each in super().run(*arguments)]

    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: state.available)
    monkeypatch.setattr(runtime, "preload_dlls", lambda: print("a complaint"), raising=False)
    monkeypatch.setattr(libraries, "version_of", {"onnxruntime-gpu": "1.24.3"}.get)
    return state
