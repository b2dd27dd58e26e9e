"""LLE against PCA on one face that moves over a background of noise: 961 images, k = 4.

The face is the first of Brendan Frey's video frames. The repository great-northern-diver/loon.data
on GitHub has them in R's format; save them as a .npy array with one 28 x 20 frame in each row.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from scalable_isomap import LocallyLinearEmbedding

#: Height and width of the face.
FACE_SHAPE = (28, 20)
#: Height and width of each generated image.
IMAGE_SHAPE = (59, 51)
#: Number of offsets of the face along each axis.
OFFSET_COUNT = 31
#: The (top, left) offset of the face in each image.
POSITIONS = np.indices((OFFSET_COUNT, OFFSET_COUNT)).reshape(2, -1).T
#: Marks the four images that have the face in a corner.
IS_CORNER = np.isin(POSITIONS, [0, OFFSET_COUNT - 1]).all(axis=1)


def make_images(face: np.ndarray, strength: float, is_fixed: bool, seed: int) -> np.ndarray:
    """Return the face at each position, on uniform noise that spans `strength` of the gray range.

    With `is_fixed`, all images have the same noise.
    """
    shape = (1 if is_fixed else len(POSITIONS), *IMAGE_SHAPE)
    noise = 255 * strength * np.random.default_rng(seed).random(shape, np.float32)
    frames = np.broadcast_to(noise, (len(POSITIONS), *IMAGE_SHAPE)).copy()
    for frame, (top, left) in zip(frames, POSITIONS, strict=True):
        frame[top : top + FACE_SHAPE[0], left : left + FACE_SHAPE[1]] = face
    return frames.reshape(len(frames), -1)


def compute_min_r2(Y: np.ndarray) -> float:
    """Return the lower R² of the two offsets, under the best affine map from the embedding."""
    fitted = LinearRegression().fit(Y, POSITIONS).predict(Y)
    return float(r2_score(POSITIONS, fitted, multioutput="raw_values").min())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the path of the frames, as .npy")
    parser.add_argument("-o", "--figure", default="moving_face.png")
    parser.add_argument("--noise", type=float, nargs="*", default=[0.1, 0.25, 0.5, 1.0])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)

    face = np.load(arguments.data)[0].reshape(FACE_SHAPE)
    backgrounds = [
        ("fixed noise", 1.0, True),
        *((f"noise {strength:g}", strength, False) for strength in arguments.noise),
    ]
    methods = {"LLE": LocallyLinearEmbedding(n_neighbors=4), "PCA": PCA(2, random_state=0)}
    figure = Figure(figsize=(3 * len(backgrounds), 6), layout="constrained")
    columns = figure.subplots(2, len(backgrounds), squeeze=False).T
    for column, (title, strength, is_fixed) in zip(columns, backgrounds, strict=True):
        X = make_images(face, strength, is_fixed, arguments.seed)
        for axes, (name, method) in zip(column, methods.items(), strict=True):
            Y = method.fit_transform(X)
            caption = f"{name}, {title}: R² {compute_min_r2(Y):.3f}"
            print(caption.replace("²", "2"))
            axes.scatter(*Y.T, c=POSITIONS[:, 0], s=5)
            axes.scatter(*Y[IS_CORNER].T, c="red", marker="s")
            axes.set(title=caption, xticks=[], yticks=[])
    figure.supxlabel("Color is the vertical shift. Red squares have the face in a corner.")
    figure.savefig(arguments.figure)


if __name__ == "__main__":
    main()
