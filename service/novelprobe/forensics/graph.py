"""The classifier as an ONNX graph."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.linear import LinearRule
from novelprobe.forensics.wording import Wording

OPERATOR_SETS = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]


def classifier_graph(rule: LinearRule, shape: tuple[int, ...], wording: Wording | None) -> bytes:
    """`rule` reads the depths side by side, then the wording's features."""
    weights, term_weights = np.split(rule.weights, [np.prod(shape)])
    constants: dict[str, Array] = {"weights": weights, "bias": rule.bias}
    inputs = [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", *shape])]
    nodes = [
        helper.make_node("Flatten", ["states"], ["features"]),
        helper.make_node("Gemm", ["features", "weights", "bias"], ["by_states"]),
    ]
    if wording:
        constants |= {"rarities": wording.rarities, "term_weights": np.pad(term_weights, ((0, 1), (0, 0)))}
        inputs += [
            helper.make_tensor_value_info("terms", TensorProto.INT64, ["batch", "distinct"]),
            helper.make_tensor_value_info("counts", TensorProto.FLOAT, ["batch", "distinct"]),
        ]
        known = len(wording.terms)
        lookup = {
            "keys_int64s": wording.terms.tolist(),
            "values_int64s": range(known),
            "default_int64": known,
        }
        nodes += [
            helper.make_node("LabelEncoder", ["terms"], ["places"], domain="ai.onnx.ml", **lookup),
            helper.make_node("Gather", ["rarities", "places"], ["idf"]),
            helper.make_node("Sqrt", ["counts"], ["tf"]),
            helper.make_node("Mul", ["tf", "idf"], ["unscaled"]),
            helper.make_node("LpNormalization", ["unscaled"], ["tfidf"]),
            helper.make_node("Gather", ["term_weights", "places"], ["votes"]),
            helper.make_node("Einsum", ["tfidf", "votes"], ["by_wording"], equation="bt,btc->bc"),
            helper.make_node("Add", ["by_states", "by_wording"], ["logits"]),
        ]
    graph = helper.make_graph(
        [*nodes, helper.make_node("Softmax", nodes[-1].output, ["probabilities"])],
        "attribute",
        inputs,
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(rule.bias)])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in constants.items()],
    )
    return bytes(helper.make_model_gen_version(graph, opset_imports=OPERATOR_SETS).SerializeToString())
