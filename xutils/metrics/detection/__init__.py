"""Object detection and instance segmentation, scored as COCO does."""

# mypy: implicit-reexport

from xutils.metrics.detection.boxes import box_iou, convert_boxes
from xutils.metrics.detection.precision import BoxAP, MaskAP
