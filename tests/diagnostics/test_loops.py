import numpy as np
import pytest
from scipy.io import loadmat

from scalable_isomap.datasets import ring, swiss_roll, turn_into
from scalable_isomap.diagnostics import count_loops


def make_cylinder(row_count):
    angle, height = np.random.default_rng(0).random((2, row_count)) * [[2 * np.pi], [3]]
    return np.column_stack([np.cos(angle), np.sin(angle), height])


def make_torus(row_count, major_radius):
    toroidal, poloidal = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, row_count))
    radius = major_radius + np.cos(poloidal)
    return np.column_stack([radius * np.cos(toroidal), radius * np.sin(toroidal), np.sin(poloidal)])


def make_sphere(row_count):
    X = np.random.default_rng(0).standard_normal((row_count, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("X", "betti_number"),
    [
        pytest.param(swiss_roll(1000)[0], 0, id="sparse roll"),
        pytest.param(swiss_roll(10_000)[0], 0, id="roll"),
        pytest.param(make_sphere(2000), 0, id="sphere"),
        pytest.param(np.random.default_rng(0).standard_normal((500, 20)), 0, id="noise"),
        pytest.param(ring()[0], 1, id="ring"),
        pytest.param(make_cylinder(2000), 1, id="cylinder"),
        pytest.param(make_torus(2000, 2), 2, id="torus"),
        pytest.param(make_torus(10_000, 4), 2, id="thin torus"),
        pytest.param(np.vstack([ring(100)[0], ring(100)[0] + 9]), 2, id="two rings"),
    ],
)
def test_loop_count_equals_the_first_betti_number(X, betti_number):
    assert count_loops(X) == betti_number


def test_unit_circle_yields_its_angles_and_circumference():
    circle = ring(600)[1]
    loops = count_loops(turn_into(circle, 10))
    actual = np.exp(1j * loops.angles)
    expected = circle @ [1, 1j]
    # The angles are defined up to a rotation and a reflection.
    assert max(abs(np.mean(actual / expected)), abs(np.mean(actual * expected))) > 0.999
    assert loops.lengths[0] == pytest.approx(2 * np.pi, rel=0.05)


def test_images_of_a_rotating_object_form_one_loop_with_monotonic_angles(public_data):
    loops = count_loops(loadmat(public_data / "COIL20.mat")["X"][:72], n_neighbors=4)
    assert loops == 1
    assert abs(np.sign(np.diff(np.unwrap(loops.angles))).mean()) == 1


def test_rotating_objects_have_a_loop_at_default_settings(public_data):
    rotations = np.split(loadmat(public_data / "COIL20.mat")["X"], 20)
    assert sum(count_loops(views) > 0 for views in rotations) >= 18


def test_coarsely_sampled_ring_has_one_loop_and_an_arc_has_none():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ellipse = np.column_stack([np.cos(angles), 0.4 * np.sin(angles)])
    assert count_loops(ellipse) == 1
    assert count_loops(ellipse[:30]) == 0
