"""Each rule has a graph that breaks it, and differs from a clean one in little else."""

import numpy as np
import onnx.parser
import pytest

from edge_pano.fusing.lint import lint

CLEAN = """
<ir_version: 9, opset_import: ["": 19]>
graph (uint8[1,2,4,4] frame) => (uint8[1,1,4,4] labels)
<float[1,4,4,2] grid = {GRID}, float step = {0.1}, int8 zero = {0}, float[2] steps = {0.1, 0.2},
 int8[2] zeros = {0, 0}, float[2,2,1,1] w = {1, 2, 3, 4}, float[2] bias = {1, 2}, int64[4] sizes = {1, 2, 4, 4},
 int32[2] sums = {1, 2}, int8[2,2,1,1] w8 = {1, 2, 3, 4}, float[2,1,1,1] each = {1, 2}>
{
    image = Cast<to=1>(frame)
    view = GridSample<padding_mode="zeros">(image, grid)
    q = QuantizeLinear(view, step, zero)
    dq = DequantizeLinear(q, step, zero)
    wq = QuantizeLinear<axis=0>(w, steps, zeros)
    wdq = DequantizeLinear<axis=0>(wq, steps, zeros)
    conv = Conv(dq, wdq, bias)
    sum = Add(conv, dq)
    logits = Conv(sum, w)
    large = Resize<mode="linear">(logits, , , sizes)
    ids = ArgMax<axis=1>(large)
    floats = Cast<to=1>(ids)
    labels = Cast<to=2>(floats)
}
""".replace("GRID", ", ".join(["0"] * 32))

FAULTS = {
    "silently becomes nearest": ['"": 19', '"": 20'],
    "not static": ["uint8[1,2,4,4]", "uint8[N,2,4,4]"],
    "Shape makes shapes dynamic": ["large = Resize", "shape = Shape(logits) large = Resize"],
    "must be in FP32": ["<to=1>(frame)", "<to=10>(frame)"],
    "pad the seam": ['"zeros"', '"wrap"'],
    "only for a Cast": ["image = Cast<to=1>(frame)", "t = Transpose<perm=[0,1,3,2]>(frame) image = Cast<to=1>(t)"],
    "cast from float": ["Cast<to=2>(floats)", "Cast<to=2>(ids)"],
    "antialiased": ['<mode="linear">', '<mode="linear", antialias=1>'],
    "coordinate_transformation_mode": ['"linear">', '"linear", coordinate_transformation_mode="half_pixel_symmetric">'],
    "aspect ratio": ['"linear">', '"linear", keep_aspect_ratio_policy="not_larger">'],
    "no ConvInteger": ["conv = Conv(", "exact = ConvInteger(q, w8) conv = Conv("],
    "give indices": ["ids = ", "top, at = MaxPool<kernel_shape=[2,2]>(large) ids = "],
    "be dilated": ["ids = ", "top = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(large) ids = "],
    "BatchNorm": ["logits = Conv(sum", "n = BatchNormalization(sum, bias, bias, bias, bias) logits = Conv(n"],
    "keep LayerNorm one operator": ["ids = ", "h = Cast<to=10>(large) squared = Pow(h, h) ids = "],
    "read as int8": ["int8 zero =", "uint8 zero ="],
    "zero points must be 0": ["zero = {0}", "zero = {3}"],
    "positive constants": ["{0.1, 0.2}", "{0.1, 0}"],
    "one scale for the whole tensor": ["(view, step, zero)", "(view, steps, zeros)"],
    "explicit axis": ["DequantizeLinear<axis=0>", "DequantizeLinear"],
    "a scale for each channel": ["(w, steps, zeros)", "(w, step, zero)"],
    "through Q and DQ": ["(wq, steps", "(w8, steps"],
    "INT32 bias": ["conv = Conv(dq, wdq, bias)", "b = DequantizeLinear<axis=0>(sums, steps) conv = Conv(dq, wdq, b)"],
    "both the input and the weights": ["Conv(dq, wdq", "Conv(view, wdq"],
    "skip input": ["Add(conv, dq)", "Add(conv, view)"],
    "classifier": ["Conv(sum, w)", "Conv(dq, wdq)"],
    "depthwise": ["(w, steps", "(each, steps", "Conv(dq, wdq", "Conv<group=2>(dq, wdq"],
    "Softmax must stay in float": ["ids = ", "p = Softmax(dq) ids = "],
    "not a standard operator": ['"": 19', '"": 19, "other": 1', "sum = Add", "sum = other.Add"],
}


def test_a_clean_graph_passes():
    assert lint(onnx.parser.parse_model(CLEAN)) == []


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_found(message):
    text, edits = CLEAN, FAULTS[message]
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        text = text.replace(old, new)
    assert message in "\n".join(lint(onnx.parser.parse_model(text)))


def test_a_scale_that_underflows_is_found():
    model = onnx.parser.parse_model(CLEAN)  # onnx 1.16 parses no FP16 values
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.array(1e-6, np.float16), "step"))
    assert "do not underflow" in "\n".join(lint(model))
