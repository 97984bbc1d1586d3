"""The detector of MONAI's lung_nodule_ct_detection bundle, for users who have its weights."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_lungai.core.errors import InvalidFileError

BUNDLE_WEIGHTS_PATH = Path("models", "model.pt")
SPACING_XYZ_MM = (0.703125, 0.703125, 1.25)
WINDOW_SIZE_XYZ = (192, 192, 80)
NMS_IOU_THRESHOLD = 0.22
SCORE_THRESHOLD = 0.02
MIN_HU = -1024
MAX_HU = 300
RAS_DIRECTION = (-1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0)


def build_retinanet() -> Any:
    """Build the detector with the bundle's settings and random weights."""
    from monai.apps.detection.networks.retinanet_detector import RetinaNetDetector
    from monai.apps.detection.networks.retinanet_network import (
        RetinaNet,
        resnet_fpn_feature_extractor,
    )
    from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
    from monai.networks.nets import resnet50

    backbone = resnet50(
        spatial_dims=3, n_input_channels=1, conv1_t_stride=[2, 2, 1], conv1_t_size=[7, 7, 7]
    )
    features = resnet_fpn_feature_extractor(backbone, 3, False, [1, 2], None)
    anchors = AnchorGeneratorWithAnchorShape([1, 2, 4], [[6, 8, 4], [8, 6, 5], [10, 10, 6]])
    detector = RetinaNetDetector(RetinaNet(3, 1, 3, features, size_divisible=[16, 16, 8]), anchors)
    detector.set_box_selector_parameters(
        SCORE_THRESHOLD, nms_thresh=NMS_IOU_THRESHOLD, detections_per_img=100
    )
    return detector.eval()


def load_retinanet(bundle_directory: Path, device: torch.device) -> Any:
    """Load the detector of the MONAI bundle in `bundle_directory` onto `device`."""
    detector = build_retinanet()
    weights_path = bundle_directory / BUNDLE_WEIGHTS_PATH
    try:
        detector.network.load_state_dict(torch.load(weights_path, "cpu", weights_only=True))
    except (RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
        raise InvalidFileError(
            f"{weights_path} does not hold the weights of MONAI's lung_nodule_ct_detection; "
            "download that bundle again."
        ) from error
    return detector.to(device)


@torch.inference_mode()
def detect_boxes(detector: Any, hu_xyz: np.ndarray) -> np.ndarray:
    """Detect nodules in one RAS window.

    Returns:
        Shape (n, 7): the lower corner and the upper corner as (x, y, z) indices, then the score.
    """
    device = next(detector.parameters()).device
    image = torch.from_numpy((hu_xyz.clip(MIN_HU, MAX_HU) - MIN_HU) / (MAX_HU - MIN_HU)).float()
    with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
        (detections,) = detector([image[None].to(device)])
    boxes = detections[detector.target_box_key]
    scores = detections[detector.pred_score_key]
    return torch.column_stack([boxes, scores]).cpu().double().numpy()
