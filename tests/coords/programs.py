"""What the compilers are given."""

from functools import partial

from xutils import coords


def every_function(images, coord):
    """Each public function once, for (B, C, H, W) images and (B, Q, 2) coordinates."""
    size = images.shape[-2:]
    grid, values = coords.to_pixel_samples(images)
    return (
        grid + coords.make_coord(size, [(0, 1), (-2, 2)], like=images),
        coords.make_cell(size, like=images),
        coords.from_pixel_samples(values, size, channel_axis=-1),
        coords.sample_at(images, coord),
        coords.sample_at(images, coord, mode="nearest", padding="zeros"),
        *coords.local_ensemble(images, coord),
        coords.resize(images, (3, 11), edge="replicate"),
        coords.sample_at(images[..., None, :, :, :], coords.fourier_features(coord, 1)[..., :3]),
        *coords.local_ensemble(images[..., 0], grid[1, :1]),
        coords.fourier_features(images[..., :2], grid[:3]),
        coords.query_grid(partial(coords.sample_at, images), (3, 3), chunk_size=5, like=images),
    )


def energy(outputs):
    return sum((output**2).sum() for output in outputs)
