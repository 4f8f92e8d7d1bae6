"""Mirrors `fcn.gathering` and the steps of `fcn.decoding` that it takes, for all the images in one call."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from facedet_torch.detector import Search
from facedet_torch.fcn.decoding import MIN_VOTER_SCORE, NMS_OVERLAP, OWN_VOTE, PART_SCORE, SURE_SCORE
from facedet_torch.fcn.gathering import Gathered, Pass, Shortlist
from facedet_torch.fcn.layers import BOX_UNIT, CENTRE, LOG_SIZE, LOGIT, MAX_LOG_SIZE, OUTPUTS, POINTS
from facedet_torch.fcn.pyramid import HANDOVER_MAX
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.nms import nms_sorted
from facedet_torch.structures import Detections

_TILE_FIELDS = "left top right bottom x y scale min_size max_size"
SLOT = np.dtype([("image", np.int64), *((name, float32) for name in _TILE_FIELDS.split())], align=True)


def shortlist(predictions: Tensor, min_logit: float, room: int) -> Shortlist:
    """The room is as large as it has to be."""
    return Shortlist(*map(torch.from_numpy, _shortlist(predictions.numpy().reshape(-1, OUTPUTS), float32(min_logit))))


def gather(passes: Sequence[Pass], shapes: Sequence[tuple[int, int]], search: Search) -> Gathered:
    listed = (slot for scanned in passes for slot in scanned.slots)
    slots = np.array([(image, *core, *origin, *sizes) for image, (core, origin, *sizes) in listed], SLOT)
    room = sum([len(scanned.cells) for scanned in passes])
    owners = np.empty(room, np.int64)  # each candidate's slot
    scores, boxes, landmarks = _columns(room)
    count = first_slot = 0
    for own_slots, tops, grid, cells, predictions in passes:
        layout = np.array(tops), grid.height, grid.width, np.array(grid.strides)
        hits = cells.numpy().argsort(), cells.numpy(), predictions.numpy()
        count = _candidates(*hits, *layout, slots, first_slot, owners, scores, boxes, landmarks, count)
        first_slot += len(own_slots)
    best_first = np.lexsort((-scores[:count], slots["image"][owners[:count]]))
    limits = np.array(shapes), float32(search.threshold), search.max_faces
    counts, *faces = _gather(best_first, slots, owners, scores, boxes, landmarks, *limits)
    return Gathered(Detections(*map(torch.from_numpy, faces)), counts.tolist())


@kernel
def _columns(count: int) -> tuple:
    """Room for scores, boxes and landmarks."""
    return np.empty(count, float32), np.empty((count, 4), float32), np.empty((count, 5, 2), float32)


@kernel
def _shortlist(predictions: ndarray, min_logit: float) -> tuple:
    cells = np.empty(len(predictions), np.int64)
    count = 0
    for cell in range(len(predictions)):
        cells[count] = cell
        count += predictions[cell, LOGIT] > min_logit
    chosen = np.empty((count, OUTPUTS), float32)
    for n in range(count):
        for output in range(OUTPUTS):
            chosen[n, output] = predictions[cells[n], output]
    return cells[:count].copy(), chosen, np.full(1, count)


@kernel
def _candidates(
    order: ndarray,
    cells: ndarray,
    predictions: ndarray,
    tops: ndarray,
    height: int,
    width: int,
    strides: ndarray,
    slots: ndarray,
    first_slot: int,
    owners: ndarray,
    scores: ndarray,
    boxes: ndarray,
    landmarks: ndarray,
    count: int,
) -> int:
    """Append one pass's to the `count` that there are, and return their new number."""
    for hit in order:
        in_batch, x, y, stride = _anchor(cells[hit], height, width, strides)
        on_sheet = np.searchsorted(tops, y) - 1
        y -= tops[on_sheet]
        owners[count] = first_slot + in_batch + on_sheet
        own, slot = predictions[hit], slots[owners[count]]
        wide = math.exp(min(own[LOG_SIZE], MAX_LOG_SIZE)) * stride * BOX_UNIT
        tall = math.exp(min(own[LOG_SIZE + 1], MAX_LOG_SIZE)) * stride * BOX_UNIT
        in_core = slot.left <= x < slot.right and slot.top <= y < slot.bottom
        if not (in_core and slot.min_size <= max(wide, tall) <= slot.max_size):
            continue
        scores[count] = 1 / (1 + math.exp(-own[LOGIT]))
        for axis, place, side in ((0, x + slot.x, wide), (1, y + slot.y, tall)):
            centre = place + own[CENTRE + axis] * stride
            boxes[count, axis] = (centre - side / 2) * slot.scale
            boxes[count, 2 + axis] = (centre + side / 2) * slot.scale
            for point in range(5):
                landmarks[count, point, axis] = (place + own[POINTS + 2 * point + axis] * stride) * slot.scale
        count += 1
    return count


@inlined
def _anchor(cell: int, height: int, width: int, strides: ndarray) -> tuple:
    """A cell's image within its batch, its centre's x and y, and its stride."""
    cells = 0
    for stride in strides:
        cells += -(-height // stride) * -(-width // stride)
    in_batch, cell = divmod(cell, cells)
    for stride in strides:
        rows, columns = -(-height // stride), -(-width // stride)
        if cell < rows * columns:
            break
        cell -= rows * columns
    return in_batch, (cell % columns + 0.5) * stride, (cell // columns + 0.5) * stride, stride


@kernel
def _gather(
    best_first: ndarray,
    slots: ndarray,
    owners: ndarray,
    scores: ndarray,
    boxes: ndarray,
    landmarks: ndarray,
    shapes: ndarray,
    threshold: float,
    limit: int,
) -> tuple:
    """Each image's count, and all their boxes, scores and landmarks. `best_first` runs image by image."""
    finest = np.full(len(shapes), np.inf)
    for slot in slots:
        finest[slot.image] = min(finest[slot.image], slot.scale)
    counts = np.empty(len(shapes), np.int64)
    faces = _columns(len(best_first))
    start = end = total = 0
    for image in range(len(shapes)):
        while end < len(best_first) and slots[owners[best_first[end]]].image == image:
            end += 1
        whole = _without_parts(best_first[start:end], slots, owners, scores, boxes, finest[image])
        room = faces[0][total:], faces[1][total:], faces[2][total:]
        counts[image] = _select(whole, scores, boxes, landmarks, shapes[image], threshold, limit, *room)
        total += counts[image]
        start = end
    return counts, faces[1][:total].copy(), faces[0][:total].copy(), faces[2][:total].copy()


@kernel
def _without_parts(
    found: ndarray, slots: ndarray, owners: ndarray, scores: ndarray, boxes: ndarray, finest: float
) -> ndarray:
    """Mirrors `merged`, on the indices of one image's candidates."""
    is_whole = np.ones(len(found), np.bool_)
    for huge in found:
        left, top, right, bottom = boxes[huge]
        is_coarse = slots[owners[huge]].scale > finest
        if is_coarse and scores[huge] > SURE_SCORE and max(right - left, bottom - top) > HANDOVER_MAX * finest:
            for n, part in enumerate(found):
                x, y = (boxes[part, 0] + boxes[part, 2]) / 2, (boxes[part, 1] + boxes[part, 3]) / 2
                if scores[part] < PART_SCORE * scores[huge] and left <= x <= right and top <= y <= bottom:
                    is_whole[n] = False
    return found[is_whole]


@kernel
def _select(
    best_first: ndarray,
    all_scores: ndarray,
    all_boxes: ndarray,
    all_landmarks: ndarray,
    shape: ndarray,
    threshold: float,
    limit: int,
    scores: ndarray,
    boxes: ndarray,
    landmarks: ndarray,
) -> int:
    """Write one image's faces, from the indices of its candidates, and return their number."""
    height, width = shape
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
    points, all_points = landmarks.reshape(-1, 10), all_landmarks.reshape(-1, 10)
    for n, face in enumerate(kept):
        boxes[n] = points[n] = 0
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
    return len(kept)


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
