"""Object detection and instance segmentation, scored as COCO does."""

from xutils.metrics.detection.boxes import box_iou, convert_boxes
from xutils.metrics.detection.precision import BoxAP, MaskAP

__all__ = ["BoxAP", "MaskAP", "box_iou", "convert_boxes"]
