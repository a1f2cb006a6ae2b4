"""Scoring media files: folders of images or audio, and COCO's detections."""

# mypy: implicit-reexport

from xutils.cli._media.audio import AudioJob
from xutils.cli._media.coco import CocoJob
from xutils.cli._media.images import ImageJob
from xutils.cli._media.pairing import paired_files
