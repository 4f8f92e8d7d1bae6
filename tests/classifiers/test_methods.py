"""Each classifier against something independent, and all of them against one contract."""

import math

import numpy as np
import pytest
import torch

from facedet_torch import InputError, classifiers
from facedet_torch.classifiers import Examples
from facedet_torch.classifiers.adaboost import haar_features
from facedet_torch.classifiers.training.alignment import face_crops
from facedet_torch.data.demo import open_demo
from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.windows import Windows, cascade
from facedet_torch.windows.filters import direction_distance, oriented_gradients
from facedet_torch.windows.pyramid import pyramid_levels, sheets

QUICK = {"adaboost": {"learners": 20, "pool": 200}, "cnn": {"batch": 16}, "mlp": {"batch": 16}}


def examples_for(classifier, device="cpu", count=60):
    side = classifier.size + 2 * classifier.halo
    faces = face_crops(open_demo("train").samples[::4][:count], classifier.size, classifier.halo)[:, 0]
    scene = to_grey(sample_pixels(open_demo("train_scenes").samples[1]))
    others = scene.unfold(0, side, 23).unfold(1, side, 23).flatten(0, 1)
    crops = torch.cat([faces, others[torch.randperm(len(others))[:count]]]).to(device)
    windows = Windows.from_crops(crops, classifier.size, classifier.preprocessing)
    return Examples(windows, torch.arange(len(crops), device=device) < len(faces))


def fitted(name, device="cpu", **arguments):
    classifier = classifiers.build(name, QUICK.get(name, {}) | arguments).to(device)
    examples = examples_for(classifier, device)
    classifier.fit(examples)
    return classifier, examples


def vectors(windows):
    return windows.pixels().flatten(1).double().numpy()


@pytest.mark.parametrize("name", classifiers.names())
def test_contract(name, grey, device):
    classifier, examples = fitted(name, device)
    scores = classifier(examples.windows)
    assert scores.dtype == torch.float32 and scores.shape == (len(examples.windows),)
    assert (scores[examples.is_face, None] > scores[~examples.is_face]).float().mean() > 0.85
    assert all(picture.ndim == 2 for picture in classifier.pictures().values())

    # A window scores the same on a sheet and as a crop, with either back end, and after a copy of its state.
    (sheet,) = sheets(pyramid_levels(*grey.shape, 60), classifier.size, classifier.halo, device)
    windows = Windows.from_sheet(grey.to(device), sheet, classifier.preprocessing, "auto")
    on_sheet = classifier(windows)
    assert on_sheet.isfinite().all()
    copy = classifiers.build(name, classifier.arguments).to(device)
    copy.restore(classifier.state_dict())
    crops = Windows.from_crops(windows[::41].crops(), classifier.size, classifier.preprocessing, "torch")
    scale = on_sheet[on_sheet > classifier.floor].abs().max()  # not by the marker of a rejected window
    torch.testing.assert_close(copy(crops), on_sheet[::41], rtol=0, atol=1e-3 * float(scale))


def test_euclidean_and_correlation_against_numpy():
    for preprocessing in ("plane", "both"):
        euclidean, examples = fitted("euclidean", preprocessing=preprocessing)
        correlation, _ = fitted("correlation", preprocessing=preprocessing)
        x, mean = vectors(examples.windows), vectors(examples.faces).mean(0)
        np.testing.assert_allclose(euclidean(examples.windows), -((x - mean) ** 2).sum(1), rtol=1e-4)
        np.testing.assert_allclose(
            correlation(examples.windows), [np.corrcoef(row, mean)[0, 1] for row in x], atol=1e-4
        )


@pytest.mark.parametrize("components", [1, 12, 0.8])
def test_pca_against_scikit_learn(components):
    from sklearn.decomposition import PCA

    classifier, examples = fitted("pca", components=components)
    reference, x = PCA(components, svd_solver="full").fit(vectors(examples.faces)), vectors(examples.windows)
    assert len(classifier.eigenfaces) == reference.n_components_
    errors = ((x - reference.inverse_transform(reference.transform(x))) ** 2).sum(1)
    np.testing.assert_allclose(classifier(examples.windows), -errors, rtol=1e-3)


def test_winnow_against_a_slow_loop():
    snow = classifiers.build("snow", {"levels": 4, "alpha": 1.35, "beta": 0.8})
    features, labels = 4 * torch.arange(400) + torch.randint(4, (40, 400)), torch.rand(40) < 0.5
    targets, mistakes = [{}, {}], 0
    for active, is_face in zip(features.tolist(), labels.tolist(), strict=True):
        snow.update(torch.tensor([active]), torch.tensor([is_face]))
        for weights, positive in zip(targets, (is_face, not is_face), strict=True):
            weights |= {feature: weights.get(feature, 3 * 4 / 400) for feature in active if positive}
            if (sum(weights.get(feature, 0) for feature in active) > 4) != positive:
                weights |= {f: weights[f] * (1.35 if positive else 0.8) for f in active if f in weights}
                mistakes += 1
    assert mistakes > 10
    expected = torch.tensor([[weights.get(feature, 0.0) for weights in targets] for feature in range(1600)])
    torch.testing.assert_close(snow.weights, expected)


def test_direction_distance_against_the_formula(grey):
    window, cells, angles = grey[50:110, 70:130], [(1, 1), (5, 4), (15, 10), (18, 18)], [0, 0.4, math.pi / 2, 2.5]
    pixels, expected = window.double().numpy(), 0
    for (row, column), angle in zip(cells, angles, strict=True):
        area = pixels[3 * row - 1 : 3 * row + 5, 3 * column - 1 : 3 * column + 5]
        a, b, c, d = area[:-1, :-1], area[:-1, 1:], area[1:, :-1], area[1:, 1:]
        gx, gy = (b + d - a - c) / 2, (c + d - a - b) / 2
        xx, yy, xy = (gx**2).sum(), (gy**2).sum(), (gx * gy).sum()
        direction = math.atan2(2 * xy, xx - yy) / 2 + math.pi / 2
        weight = math.hypot(xx - yy, 2 * xy) / max(xx + yy, 1e-9) * min(1, math.sqrt((xx + yy) / 25) / 16)
        expected += (weight * abs(math.sin(direction - angle)) + (1 - weight) * 2 / math.pi) / 4
    strokes = torch.tensor([[math.cos(2 * angle), math.sin(2 * angle), 0.25] for angle in angles])
    got = direction_distance(torch.stack([window, window * 0]), torch.tensor(cells), strokes, 5, 16)
    assert got.tolist() == pytest.approx([expected, 2 / math.pi], abs=1e-5)


def test_gabor_against_whole_filters(astronaut):
    gabor = classifiers.build("gabor", {"wavelength": 4.0})
    crop = to_grey(astronaut)[40 : 100 + 2 * gabor.halo, 150 : 210 + 2 * gabor.halo]
    jets = gabor.jets(Windows.from_crops(crop[None], 60, "none"))[0].view(2, 5, 8)
    for eye, scale, turn in [(0, 0, 0), (1, 2, 3), (0, 4, 4), (1, 4, 7)]:
        k, sigma = math.pi / 2 * 2 ** (-scale / 2), 2 * math.pi
        reach = math.ceil(3 * sigma / k - 1e-6)
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        envelope = k**2 / sigma**2 * np.exp(-(k**2) * (x**2 + y**2) / 2 / sigma**2)
        psi = envelope * np.exp(1j * k * (x * math.cos(turn * math.pi / 8) + y * math.sin(turn * math.pi / 8)))
        psi -= envelope * psi.sum() / envelope.sum()
        response = (crop.numpy()[gabor.halo + 15 + y, gabor.halo + 15 + 30 * eye + x] * psi).sum()
        assert float(jets[eye, scale, turn]) == pytest.approx(abs(response), rel=0.01, abs=0.05)
    assert gabor.jets(Windows.from_crops(torch.full_like(crop, 250)[None], 60, "none")).max() < 1e-3


@pytest.mark.parametrize(
    ("features", "kernel", "penalty"),
    [
        ("pixels", "linear", None),
        ("pixels", "polynomial", 1.0),
        ("pixels", "rbf", 1.0),
        ("hog", "rbf", 1.0),
        ("hog", "linear", None),
    ],
)
def test_svm_against_scikit_learn(features, kernel, penalty):
    from sklearn.svm import SVC

    svm, examples = fitted("svm", features=features, kernel=kernel, penalty=penalty)
    x, y = svm.describe(examples.windows).numpy(), examples.is_face.numpy()
    reference = SVC(C=penalty or 1e6, kernel=kernel.replace("polynomial", "poly"), gamma=0.01, degree=2, coef0=1).fit(
        x, y
    )
    scores = svm(examples.windows)
    np.testing.assert_allclose(scores, reference.decision_function(x), atol=5e-3)
    assert penalty or (scores * (2 * examples.is_face - 1)).min() == pytest.approx(1, abs=5e-3)


def test_a_hard_margin_that_cannot_exist_is_an_error():
    windows = Windows.from_crops(torch.randint(256, (1, 20, 20), dtype=torch.uint8).repeat(2, 1, 1), 20, "both")
    with pytest.raises(InputError, match="no hard margin"):
        classifiers.build("svm", {"features": "pixels", "penalty": None}).fit(
            Examples(windows, torch.tensor([True, False]))
        )


@pytest.mark.parametrize(("slope", "expected"), [(0.125, 4.5 / math.sqrt(2 * 4.5**2 + 400)), (2, 0.5)])
def test_hog_of_a_ramp_by_hand(slope, expected):
    # Gradients of twice the slope point along x, between the first bin and the last. A cell has 36 of them, and a
    # steep ramp reaches the cap.
    cells = oriented_gradients((slope * torch.arange(30.0)).expand(1, 1, 30, 30))[0]
    assert cells.shape == (18, 3, 3) and cells[1:17].max() == 0
    assert cells[[0, 17], 0, 0].tolist() == pytest.approx([expected] * 2)


def test_perceptron_against_a_slow_loop(monkeypatch):
    monkeypatch.setattr(torch, "randperm", torch.arange)
    perceptron, examples = fitted("perceptron", batch=1, average=False, epochs=3, rate=0.5)
    x, w = np.hstack([(vectors(examples.windows) - 128) / 128, np.ones((len(examples.windows), 1))]), np.zeros(401)
    for pattern, is_face in list(zip(x, examples.is_face.tolist(), strict=True)) * 3:
        if is_face and w @ pattern <= 0:
            w += 0.5 * pattern
        elif not is_face and w @ pattern >= 0:
            w -= 0.5 * pattern
    np.testing.assert_allclose(perceptron(examples.windows), x @ w, atol=1e-2)


@pytest.mark.parametrize(("ours", "theirs"), [("sigmoid", "logistic"), ("tanh", "tanh"), ("relu", "relu")])
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_mlp_against_scikit_learn(ours, theirs):
    from sklearn.neural_network import MLPClassifier

    mlp, examples = fitted("mlp", hidden=[8, 6, 4], activation=ours, epochs=2)
    x = (vectors(examples.windows) - 128) / 128
    reference = MLPClassifier((8, 6, 4), activation=theirs, max_iter=1).fit(x, examples.is_face.numpy())
    weights = [weight.double().numpy() for weight in mlp.parameters()]
    reference.coefs_, reference.intercepts_ = [weight.T for weight in weights[::2]], weights[1::2]
    np.testing.assert_allclose(mlp(examples.windows).sigmoid(), reference.predict_proba(x)[:, 1], atol=1e-5)


def test_cnn_on_a_sheet_against_scipy(grey):
    from scipy.signal import correlate

    cnn, _ = fitted("cnn", widths=[3, 4, 5], epochs=2)
    (sheet,) = sheets(pyramid_levels(*grey.shape, 40), 20, 0, torch.device("cpu"))
    windows, parameters = Windows.from_sheet(grey, sheet, "none"), [p.double().numpy() for p in cnn.parameters()]
    for crop, score in zip(windows[::701].crops(), cnn(windows)[::701], strict=True):
        maps = (crop[None].double().numpy() - 128) / 128
        for layer, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            maps = np.stack([correlate(maps, w, "valid")[0] + b for w, b in zip(weight, bias, strict=True)])
            maps = maps.reshape(len(maps), maps.shape[1] // 2, 2, -1, 2).max((2, 4)) if layer < 2 else maps
            maps = np.maximum(maps, 0) if layer < 3 else maps
        assert float(score) == pytest.approx(maps.item(), abs=1e-4)


def test_adaboost_learners_by_hand():
    histograms = torch.zeros(1, 2, cascade.BINS)
    histograms[0, 0, 3], histograms[0, 0, 20], histograms[0, 1, 10] = 0.4, 0.1, 0.5  # the best stump errs by 0.1
    error, votes = classifiers.build("adaboost", {"variant": "discrete"}).weak_learner(histograms)
    alpha = math.log(0.9 / 0.1) / 2
    assert [float(error), *votes[0, [3, 10, 20]].tolist()] == pytest.approx([0.1, -alpha, alpha, alpha])
    _, votes = classifiers.build("adaboost", {"shrinkage": 1}).weak_learner(histograms)
    assert float(votes[0, 10]) == pytest.approx(math.log(0.2501 / 0.0001) / 2, rel=1e-4)


@pytest.mark.parametrize("variant", ["discrete", "real"])
def test_the_cascade_against_a_slow_loop(variant):
    adaboost, examples = fitted("adaboost", variant=variant)
    outcomes = set()
    for crop, score in zip(examples.windows.crops().numpy(), adaboost(examples.windows).tolist(), strict=True):
        total, deviation = 0, 576 * math.sqrt(crop.var() + 1)
        for t, (rectangles, scale, offset, votes, floor) in enumerate(
            zip(*(part.tolist() for part in adaboost.model), strict=True)
        ):
            feature = sum(w * int(crop[top:bottom, left:right].sum()) for top, left, bottom, right, w in rectangles)
            total += votes[min(max(math.floor(feature / deviation * scale) + offset, 0), 31)]
            if total < floor:
                total = -1000 + t / 20
                break
        assert score == pytest.approx(total, abs=1e-3)
        outcomes.add(total > -999)
    assert outcomes == {True, False}


def test_haar_features_stay_inside_and_ignore_brightness():
    top, left, bottom, right, weight = haar_features(5000).unbind(2)
    assert top.min() == left.min() == 0 and bottom.max() == right.max() == 24
    assert (((bottom - top) * (right - left) * weight).sum(1) == 0).all()


def test_integral_images_are_exact_after_wrapping_round():
    _, _, inverse = cascade.prepare(torch.full((400, 400), 255, dtype=torch.uint8), torch.tensor([376 * 401]), 24)
    assert inverse.tolist() == pytest.approx([1 / 576])


@pytest.mark.parametrize(
    ("name", "arguments"), [("pca", {"components": 401}), ("snow", {"levels": 1}), ("mlp", {"hiden": [3]})]
)
def test_bad_settings_are_named(name, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        classifiers.build(name, arguments)
