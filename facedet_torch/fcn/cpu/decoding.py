"""Mirrors `fcn.decoding`."""

import math

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from facedet_torch.fcn.decoding import MIN_VOTER_SCORE, NMS_OVERLAP, OWN_VOTE, Anchors, Candidates, Hits
from facedet_torch.fcn.layers import BOX_UNIT, CENTRE, LOG_SIZE, LOGIT, MAX_LOG_SIZE, POINTS, Grid
from facedet_torch.fcn.pyramid import Tile
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.nms import nms_sorted
from facedet_torch.structures import Detections


def hits(predictions: Tensor, grid: Grid, min_logit: float) -> Hits:
    columns = _hits(predictions.numpy(), grid.height, grid.width, np.array(grid.strides), float32(min_logit))
    centres, strides, chosen = map(torch.from_numpy, columns)
    return Hits(Anchors(centres, strides), chosen)


def candidates(found: Hits, tile: Tile) -> Candidates:
    limits = np.array([*tile.core, *tile.origin, tile.scale, tile.min_size, tile.max_size], float32)
    columns = _candidates(found.cells.centres.numpy(), found.cells.strides.numpy(), found.predictions.numpy(), limits)
    return Candidates(*map(torch.from_numpy, columns))


def select(found: Candidates, height: int, width: int, threshold: float, limit: int) -> Detections:
    scores, boxes, landmarks = found.scores.numpy(), found.boxes.numpy(), found.landmarks.numpy()
    best_first = np.argsort(-scores, kind="stable")
    columns = _select(best_first, scores, boxes, landmarks, height, width, float32(threshold), limit)
    return Detections(*map(torch.from_numpy, columns))


@kernel
def _hits(predictions: ndarray, height: int, width: int, map_strides: ndarray, min_logit: float) -> tuple:
    cells = np.empty(len(predictions), np.int32)
    count = 0
    for cell in range(len(predictions)):
        cells[count] = cell
        count += predictions[cell, LOGIT] > min_logit
    centres = np.empty((count, 2), float32)
    strides = np.empty((count, 1), float32)
    chosen = np.empty((count, predictions.shape[1]), float32)
    n = start = 0
    for stride in map_strides:
        columns = -(-width // stride)
        end = start + -(-height // stride) * columns
        while n < count and cells[n] < end:
            row, column = divmod(cells[n] - start, columns)
            centres[n, 0], centres[n, 1] = (column + 0.5) * stride, (row + 0.5) * stride
            strides[n, 0] = stride
            for output in range(predictions.shape[1]):
                chosen[n, output] = predictions[cells[n], output]
            n += 1
        start = end
    return centres, strides, chosen


@kernel
def _candidates(centres: ndarray, strides: ndarray, predictions: ndarray, limits: ndarray) -> tuple:
    left, top, right, bottom, origin_x, origin_y, scale, min_size, max_size = limits
    boxes = np.empty((len(centres), 4), float32)
    scores = np.empty(len(centres), float32)
    landmarks = np.empty((len(centres), 5, 2), float32)
    n = 0
    for hit in range(len(centres)):
        own, stride = predictions[hit], np.float64(strides[hit, 0])
        x, y = np.float64(centres[hit, 0]), np.float64(centres[hit, 1])
        wide = math.exp(min(own[LOG_SIZE], MAX_LOG_SIZE)) * stride * BOX_UNIT
        tall = math.exp(min(own[LOG_SIZE + 1], MAX_LOG_SIZE)) * stride * BOX_UNIT
        if not (left <= x < right and top <= y < bottom and min_size <= max(wide, tall) <= max_size):
            continue
        scores[n] = 1 / (1 + math.exp(-own[LOGIT]))
        for axis, place, side in ((0, x + origin_x, wide), (1, y + origin_y, tall)):
            centre = place + own[CENTRE + axis] * stride
            boxes[n, axis] = (centre - side / 2) * scale
            boxes[n, 2 + axis] = (centre + side / 2) * scale
            for point in range(5):
                landmarks[n, point, axis] = (place + own[POINTS + 2 * point + axis] * stride) * scale
        n += 1
    return boxes[:n], scores[:n], landmarks[:n]


@kernel
def _select(
    best_first: ndarray,
    all_scores: ndarray,
    all_boxes: ndarray,
    all_landmarks: ndarray,
    height: int,
    width: int,
    threshold: float,
    limit: int,
) -> tuple:
    """One image's boxes, scores and landmarks, from the indices of its candidates."""
    sources = np.empty(len(best_first), np.int64)  # of those that keep some area within the image
    clipped = np.empty((len(best_first), 4), float32)
    count = passed = voters = 0
    for source in best_first:
        for i in range(4):
            clipped[count, i] = min(max(all_boxes[source, i], 0), height if i % 2 else width)
        if clipped[count, 2] > clipped[count, 0] and clipped[count, 3] > clipped[count, 1]:
            sources[count] = source
            count += 1
            passed += all_scores[source] > threshold
            voters += all_scores[source] > MIN_VOTER_SCORE
    kept = nms_sorted(clipped[:passed], NMS_OVERLAP, limit)
    boxes = np.zeros((len(kept), 4), float32)
    scores = np.empty(len(kept), float32)
    landmarks = np.zeros((len(kept), 5, 2), float32)
    points, all_points = landmarks.reshape(-1, 10), all_landmarks.reshape(-1, 10)
    for n, face in enumerate(kept):
        weights = OWN_VOTE
        for voter in range(voters):
            closeness = _closeness(clipped, face, voter)
            if closeness > 0:
                weight = (all_scores[sources[voter]] - MIN_VOTER_SCORE) * closeness
                weights += weight
                _pull(boxes[n], clipped[face], clipped[voter], weight)
                _pull(points[n], all_points[sources[face]], all_points[sources[voter]], weight)
        _settle(boxes[n], clipped[face], weights)
        _settle(points[n], all_points[sources[face]], weights)
        scores[n] = all_scores[sources[face]]
    return boxes, scores, landmarks


@inlined
def _closeness(boxes: ndarray, first: int, second: int) -> float:
    """By how much two boxes' IoU passes the limit; 0 if it does not."""
    left, top, right, bottom = boxes[first, 0], boxes[first, 1], boxes[first, 2], boxes[first, 3]
    x1, y1, x2, y2 = boxes[second, 0], boxes[second, 1], boxes[second, 2], boxes[second, 3]
    shared = max(min(x2, right) - max(x1, left), 0) * max(min(y2, bottom) - max(y1, top), 0)
    union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
    return shared / union - NMS_OVERLAP if shared > NMS_OVERLAP * union else 0.0


@inlined
def _pull(pull: ndarray, own: ndarray, theirs: ndarray, weight: float) -> None:
    for i in range(len(pull)):
        pull[i] += (theirs[i] - own[i]) * weight


@inlined
def _settle(pull: ndarray, own: ndarray, weights: float) -> None:
    """Turn a summed pull into the place that it leads to."""
    for i in range(len(pull)):
        pull[i] = own[i] + pull[i] / weights
