"""The steps that skl2onnx writes around a network."""

import numpy as np
import onnx.parser
import onnxruntime

import unrectify as ur

PIPELINE = """
<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
pipeline (float[N, 3] x) => (float[N, 2] y) <int64[2] columns = {2, 0}> {
    picked = ai.onnx.ml.ArrayFeatureExtractor(x, columns)
    scaled = ai.onnx.ml.Scaler <offset = [1.5, -2.0], scale = [0.5, 3.0]> (picked)
    hidden = Relu(scaled)
    y = ai.onnx.ml.LinearRegressor <
        coefficients = [1.0, 2.0, 3.0, -4.0], intercepts = [0.5, 1.0], targets = 2
    > (hidden)
}
"""


def test_a_pipeline_agrees_with_onnxruntime():
    model, x = onnx.parser.parse_model(PIPELINE), np.random.default_rng(0).normal(0, 3, (20, 3))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, {"x": x.astype(np.float32)})
    np.testing.assert_allclose(ur.load(model)(x), expected, atol=1e-4)
