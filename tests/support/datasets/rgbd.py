"""Writes tiny copies of NYUDv2 and SUN RGB-D in each of their real layouts, all with the same content."""

import h5py
import numpy as np
from scipy.io import savemat

from tests.support.datasets.segmentation import create_stripes, save_image

SIZE = (48, 64)
NYU_SPLITS = {"train": [3, 4, 5, 6, 7, 8], "test": [1, 2, 9]}
RAW_LABELS, LABELS_40, LABELS_37 = [0, 21, 11, 5, 1], [0, 1, 2, 5, 40], [0, 1, 2, 5, 37]
SUN_FRAMES = {  # in the toolbox's order, with each frame's size
    "kv2/kinect2data/000002_2014-05-26_14-23-37_260595134347_rgbf000103-resize": ("test", (53, 73)),
    "kv2/align_kv2/2014-12-18_11-29-11_260595134347": ("train", (53, 73)),
    "kv1/NYUdata/NYU0001": ("test", (43, 56)),
    "kv1/NYUdata/NYU0003": ("train", (43, 56)),
    "realsense/lg/2014_10_27-00_37_21-1311000073": ("train", (53, 68)),
    "xtion/sun3ddata/brown_bm_1/brown_bm_1/0000001-000000000000": ("train", (44, 59)),
}
SUN_PATH_PREFIX = "/n/fs/sun3d/data/SUNRGBD/"


def create_image(seed, size=SIZE):
    """Return noise from `seed`, with a red top left corner to detect flips and rotations."""
    pixels = np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8)
    pixels[:16, :16] = (255, 0, 0)
    return pixels


def create_depth_millimeters(n, size=SIZE, raw=False):
    """Return depth that increases down and to the right. `raw` adds 40 mm and a hole."""
    rows, columns = np.indices(size)
    depth = (2000 + n % 100 + 1200 * rows // size[0] + 2400 * columns // size[1] + 40 * raw).astype(np.uint16)
    depth[20:24, 30:40] *= not raw
    return depth


def rotate_depth_bits(depth):
    return (depth % 8192 * 8 + depth // 8192).astype(np.uint16)


def create_matlab_73_file(path):
    """Create and open an HDF5 file with MATLAB's 512-byte header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    h5py.File(path, "w", userblock_size=512).close()
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return h5py.File(path, "r+")


def write_nyu_official(data, directory="nyuv2", frames=9, written=None, size=SIZE):
    """Only the `written` frames use disk space, so `frames` can be the real count."""
    with create_matlab_73_file(data / directory / "nyu_depth_v2_labeled.mat") as file:
        for n in written or range(1, frames + 1):
            arrays = {
                "images": create_image(n, size).transpose(2, 0, 1),
                "labels": create_stripes(RAW_LABELS, size).astype(np.uint16),
                "depths": (create_depth_millimeters(n, size) / 1000).astype(np.float32),
                "rawDepths": (create_depth_millimeters(n, size, raw=True) / 1000).astype(np.float32),
            }
            for key, array in arrays.items():
                stored = array.swapaxes(-1, -2)
                options = {"chunks": (1, *stored.shape), "compression": "gzip"}
                file.require_dataset(key, (frames, *stored.shape), stored.dtype, **options)[n - 1] = stored
        file["scenes"] = np.zeros((1, frames))
    return data


def write_nyu_esanet(data, labels="labels_40", raw=True):
    for split, numbers in NYU_SPLITS.items():
        directory = data / "nyuv2" / split
        for n in numbers:
            save_image(directory / f"rgb/{n:04d}.png", create_image(n))
            save_image(directory / f"{labels}/{n:04d}.png", create_stripes(LABELS_40, SIZE))
            save_image(directory / f"labels_894/{n:04d}.png", create_stripes(RAW_LABELS, SIZE), np.uint16)
            save_image(directory / f"depth/{n:04d}.png", create_depth_millimeters(n), np.uint16)
            if raw:
                save_image(
                    directory / f"depth_raw/{n:04d}.png", create_depth_millimeters(n, raw=True), np.uint16
                )
        directory.with_suffix(".txt").write_text("".join(f"{n:04d}\n" for n in numbers))
    return data


def normalize_depth_to_8_bits(depth):
    """Return RGBA normalized to the frame's own range, as in DFormer's export."""
    gray = 255 * (depth - depth.min()).astype(float) / np.ptp(depth)
    return np.dstack([gray, gray, gray, np.full_like(gray, 255)])


def write_nyu_dformer(data):
    root = data / "NYUDepthv2"
    for split, numbers in NYU_SPLITS.items():
        for n in numbers:
            save_image(root / f"RGB/{n - 1}.jpg", create_image(n))
            save_image(root / f"Label/{n - 1}.png", create_stripes(LABELS_40, SIZE))
            save_image(root / f"Depth/{n - 1}.png", normalize_depth_to_8_bits(create_depth_millimeters(n)))
        (root / f"{split}.txt").write_text("".join(f"RGB/{n - 1}.jpg\tLabel/{n - 1}.png\n" for n in numbers))
    return data


def _write_sun_frames(root, frames):
    for n, (name, (_, size)) in enumerate(frames.items()):
        directory = root / "SUNRGBD" / name
        save_image(directory / f"image/{n:07d}.jpg", create_image(n, size))
        save_image(directory / f"fullres/{n:07d}.jpg", create_image(n))
        save_image(
            directory / f"depth/{n:07d}_abs.png",
            rotate_depth_bits(create_depth_millimeters(n, size, raw=True)),
            np.uint16,
        )
        save_image(
            directory / f"depth_bfx/{n:07d}_abs.png",
            rotate_depth_bits(create_depth_millimeters(n, size)),
            np.uint16,
        )


def write_sun_toolbox(root, frames=SUN_FRAMES):
    """Write the toolbox. Its paths have duplicate and trailing slashes, like the real ones."""
    toolbox = root / "SUNRGBDtoolbox"
    with create_matlab_73_file(toolbox / "Metadata/SUNRGBD2Dseg.mat") as file:
        references = file.create_dataset("SUNRGBD2Dseg/seglabel", (len(frames), 1), h5py.ref_dtype)
        for n, (_, size) in enumerate(frames.values()):
            labels = create_stripes(LABELS_37, size).T.astype(float)
            references[n, 0] = file.create_dataset(f"#refs#/{n:x}", data=labels, compression="gzip").ref
    keys = ("sequenceName", "Rtilt", "rgbpath", "rgbname", "depthname")
    records = np.zeros((1, len(frames)), [(key, object) for key in keys])
    for n, name in enumerate(frames):
        rgb = f"{n:07d}.jpg"
        records[0, n] = (
            name,
            np.eye(3),
            f"{SUN_PATH_PREFIX}{name}/{'/' * (n % 2)}image/{rgb}",
            rgb,
            f"{n:07d}_abs.png",
        )
    savemat(toolbox / "Metadata/SUNRGBDMeta.mat", {"SUNRGBDMeta": records}, do_compression=True)
    paths = {"alltrain": [], "alltest": []}
    for n, (name, (split, _)) in enumerate(frames.items()):
        paths[f"all{split}"].append(SUN_PATH_PREFIX + name + "/" * (n % 3 == 1))
    (toolbox / "traintestSUNRGBD").mkdir()
    savemat(toolbox / "traintestSUNRGBD/allsplit.mat", {k: np.array([v], object) for k, v in paths.items()})


def write_sun_official(data, directory="sunrgbd", frames=SUN_FRAMES):
    _write_sun_frames(data / directory, frames)
    write_sun_toolbox(data / directory, frames)
    return data


def write_sun_esanet(data, frames=SUN_FRAMES):
    root, lists = data / "sunrgbd", {}
    _write_sun_frames(root, frames)
    for n, (name, (split, size)) in enumerate(frames.items()):
        files = {
            "rgb": f"image/{n:07d}.jpg",
            "depth": f"depth_bfx/{n:07d}_abs.png",
            "label": "label/label.npy",
        }
        (root / "SUNRGBD" / name / "label").mkdir()
        np.save(root / "SUNRGBD" / name / files["label"], create_stripes(LABELS_37, size).astype(np.uint8))
        for kind, file in files.items():
            lists.setdefault(f"{split}_{kind}.txt", []).append(f"SUNRGBD/{name}/{file}")
    for name, lines in lists.items():
        (root / name).write_text("\n".join(lines))
    return data


def write_sun_dformer(data, metric=True, frames=SUN_FRAMES):
    root, lists = data / "SUNRGBD", {}
    for n, (split, size) in enumerate(frames.values()):
        name, depth = f"{split}_{n}", create_depth_millimeters(n, size, raw=True)
        save_image(root / f"RGB/{name}.jpg", create_image(n, size))
        save_image(root / f"labels/{name}.png", create_stripes(LABELS_37, size))
        save_image(
            root / f"Depth/{name}.png",
            *((rotate_depth_bits(depth), np.uint16) if metric else (normalize_depth_to_8_bits(depth),)),
        )
        lists.setdefault(split, []).append(f"RGB/{name}.jpg labels/{name}.png\n")
    for split, lines in lists.items():
        (root / f"{split}.txt").write_text("".join(lines))
    return data
