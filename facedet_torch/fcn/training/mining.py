"""Hard-negative mining: where the network now sees faces in pictures that have none."""

import numpy as np
import torch
from numpy.random import Generator

from facedet_torch.fcn.detector import FCN
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.pyramid import HANDOVER_MAX
from facedet_torch.fcn.training.pool import Decoys, Pool

SEARCHED = 800  # pictures at a time, so that each search is quick and brings new cases
MOST_DECOYS = 256
MOST_IN_A_PICTURE = 3  # or one pattern would fill the list
LEAST_SCORE = 0.05


def mine(network: Network, pool: Pool, random: Generator) -> Decoys:
    """The false faces that score highest."""
    detector = FCN(network)
    searched = random.permutation(np.flatnonzero(pool.face_counts == 0))[:SEARCHED]
    if not len(searched):
        return Decoys.none()
    found = detector(list(map(pool.picture, searched)), LEAST_SCORE, None, HANDOVER_MAX, MOST_IN_A_PICTURE)
    pictures = np.repeat(searched, [len(faces) for faces in found])
    boxes = torch.cat([faces.boxes for faces in found]).cpu().numpy()
    scores = torch.cat([faces.scores for faces in found]).cpu().numpy()
    hardest = np.argsort(-scores, kind="stable")[:MOST_DECOYS]
    return Decoys(pictures[hardest], boxes[hardest])
