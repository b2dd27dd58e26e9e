"""Linear interpolation in the embedding of the Frey faces, decoded by `inverse_transform`.

The video frames are Brendan Frey's. The repository great-northern-diver/loon.data on GitHub has
them in R's format; save them as a .npy array with one 28 x 20 frame in each row.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from scalable_isomap import Isomap

#: Height and width of a frame.
FRAME_SHAPE = (28, 20)
#: Number of interpolated points.
POINT_COUNT = 10
#: One frame in this many is held out, to measure the reconstruction error.
TEST_STRIDE = 10


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the path of the frames, as .npy")
    parser.add_argument("-o", "--figure", default="face_walk.png")
    arguments = parser.parse_args(argv)

    frames = np.load(arguments.data).reshape(-1, FRAME_SHAPE[0] * FRAME_SHAPE[1])
    is_test = np.arange(len(frames)) % TEST_STRIDE == 0
    X = frames[~is_test]
    X_test = frames[is_test]
    model = Isomap(n_neighbors=12).fit(X)
    reconstructions = {
        "inverse map": model.inverse_transform(model.transform(X_test)),
        "mean face": X.mean(0),
    }
    for name, reconstruction in reconstructions.items():
        rms_error = np.sqrt(np.mean((reconstruction - X_test) ** 2))
        print(f"error of the {name}, in gray levels: {rms_error:.1f}")

    Y = model.embedding_
    endpoints = Y[np.argsort(Y[:, 0])[[len(Y) // 20, -len(Y) // 20]]]
    points = np.linspace(*endpoints, POINT_COUNT)
    faces = model.inverse_transform(points).reshape(-1, *FRAME_SHAPE)

    figure = Figure(figsize=(9, 7.5), layout="constrained")
    embedding_axes, image_axes = figure.subplots(2, height_ratios=[4, 1])
    embedding_axes.scatter(*Y.T, s=4, c="gray")
    embedding_axes.plot(*points.T, "o-", c="red")
    embedding_axes.set(
        title="Isomap of the frames, and the interpolated points", xticks=[], yticks=[]
    )
    image_axes.imshow(np.hstack(list(faces)), cmap="gray", vmin=0, vmax=255)
    image_axes.set(
        title="Reconstructions of those points, from left to right", xticks=[], yticks=[]
    )
    figure.savefig(arguments.figure)


if __name__ == "__main__":
    main()
