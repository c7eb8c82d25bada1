import numpy as np

from nesy.data.images import Images


def test_a_split_keeps_classes_in_proportion_and_images_apart():
    rng = np.random.default_rng(0)
    images = Images(np.arange(40.0).reshape(40, 1, 1), np.repeat([0, 1], [8, 32]))
    test, train = images.split(0.25, rng)
    assert np.bincount(test.classes).tolist() == [2, 8]
    pairs = train.groups(500, 2, rng)
    assert pairs.pixels.shape == (500, 2, 1, 1)
    assert set(pairs.pixels.ravel()) == set(range(40)) - set(test.pixels.ravel())
    assert (pairs.classes == (pairs.pixels[..., 0, 0] >= 8)).all()
