"""A whole detector as one ONNX file."""

import copy
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from facedet_torch.detector import Detector
from facedet_torch.errors import InputError, require
from facedet_torch.fcn.detector import FCN
from facedet_torch.files import replacing
from facedet_torch.overrides import Overrides

OPSET = 18
OUTPUTS = "boxes", "scores", "landmarks"
EXAMPLE = 487, 643, 3  # any size does, if its sides have nothing in common


class _FromInterleaved(nn.Module):
    def __init__(self, detector: Detector, threshold: float) -> None:
        super().__init__()
        self.detector = detector
        self.threshold = threshold

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        faces = self.detector(image.permute(2, 0, 1), self.threshold)
        return faces.boxes, faces.scores, faces.landmarks


def _translations() -> dict[Any, Any]:
    """The operators that torch's exporter lacks."""
    import torchvision  # noqa: F401  # registers its operator
    from onnxscript import opset18 as op

    def stable_sort(values: Any, *, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
        return op.TopK(values, op.Shape(values), axis=dim, largest=int(descending))  # which keeps ties in order

    def nms(boxes: Any, scores: Any, overlap: float) -> Any:
        batched = op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1])
        kept = op.NonMaxSuppression(*batched, op.Shape(scores), op.Constant(value_floats=[overlap]))
        return op.Gather(kept, 2, axis=1)

    return {torch.ops.aten.sort.stable: stable_sort, torch.ops.torchvision.nms.default: nms}


def export_onnx(detector: Detector, path: str | os.PathLike, threshold: float | None = None) -> None:
    """Write `fcn`, `fcn-large` or a fine-tuned one as a file that needs only ONNX Runtime.

    Its input "image" is RGB uint8 (H, W, 3), of any size. Its outputs "boxes", "scores" and "landmarks" are the columns
    of `Detections`.

    Args:
        detector: On any device.
        path: The file. An earlier one is replaced in one step.
        threshold: By default the detector's own.
    """
    if not isinstance(detector, FCN):
        name = getattr(detector, "name", type(detector).__name__)
        raise InputError(f"only fcn and fcn-large can be exported to ONNX, not {name}")
    optimizer = require("onnxscript.optimizer", "export_onnx", "onnx")
    model = _FromInterleaved(copy.deepcopy(detector).cpu(), detector.search(threshold).threshold).eval()
    with warnings.catch_warnings(action="ignore"), Overrides((logging.root.manager, "disable", logging.WARNING)):
        program = torch.onnx.export(
            model,
            (torch.zeros(EXAMPLE, dtype=torch.uint8),),
            input_names=["image"],
            output_names=OUTPUTS,
            dynamic_shapes=[{0: "height", 1: "width"}],
            opset_version=OPSET,
            custom_translation_table=_translations(),
            verbose=False,
        )
        assert program
        optimizer.optimize(program.model, input_size_limit=2**24, output_size_limit=2**24)  # folds the batch norms
    for node in program.model.graph:  # the exporter notes each one's source file, with the user's own paths
        node.metadata_props.clear()
    program.model.metadata_props.update(name=detector.name, training_data=detector.training_data)
    with replacing(Path(path).expanduser()) as partial:
        program.save(partial, external_data=False)
