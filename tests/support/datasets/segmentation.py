"""Writes tiny datasets in their real layouts. Ids and colors are defined independently of the source."""

from pathlib import Path

import numpy as np
from PIL import Image

SIZE = (40, 56)
CAMVID_SPLITS = {
    "train": ["0001TP_008520", "0006R0_f00930", "0016E5_07920", "0016E5_08190"],
    "val": ["0016E5_07959", "0016E5_08159"],
    "test": ["0001TP_008550", "Seq05VD_f00000"],
}
SKY, ROAD, LANE, BICYCLIST, TRUCK, UNLABELED = (
    (128, 128, 128), (128, 64, 128), (128, 0, 192), (0, 128, 192), (192, 128, 192), (0, 0, 0),
)  # fmt: skip


def save_image(path, pixels, dtype=np.uint8, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(pixels, dtype)).save(path, **options)
    return path


def write_random_image(path, seed=0, size=SIZE):
    return save_image(path, np.random.default_rng(seed).integers(256, size=(*size, 3)))


def create_stripes(values, size=SIZE):
    """Return vertical stripes of equal width, one for each of `values`, which are ids or colors."""
    row = np.array(values)[np.arange(size[1]) * len(values) // size[1]]
    return np.repeat(row[None], size[0], axis=0)


def get_stripe_values(label, count):
    """Return the center value of each of the `count` stripes in `label`."""
    return label[0, (2 * np.arange(count) + 1) * label.shape[1] // (2 * count)].tolist()


def write_cityscapes(data, image_directory="cityscapes", label_directory="cityscapes"):
    for split, city, count in (("train", "aachen", 3), ("val", "lindau", 2), ("test", "berlin", 2)):
        for n in range(count):
            name = f"{split}/{city}/{city}_{n:06d}_000019"
            write_random_image(data / image_directory / f"leftImg8bit/{name}_leftImg8bit.png", n)
            ids = create_stripes([0] if split == "test" else [7, 26, 33, 0, 9, 23])
            save_image(data / label_directory / f"gtFine/{name}_gtFine_labelIds.png", ids)
            save_image(
                data / label_directory / f"gtFine/{name}_gtFine_instanceIds.png", ids * 1000, np.uint16
            )
            write_random_image(data / label_directory / f"gtFine/{name}_gtFine_color.png")
            (data / label_directory / f"gtFine/{name}_gtFine_polygons.json").write_text("{}")
    return data


def write_camvid_segnet(data):
    for split, names in CAMVID_SPLITS.items():
        for n, name in enumerate(names):
            write_random_image(data / f"camvid/{split}/{name}.png", n)
            save_image(data / f"camvid/{split}annot/{name}.png", create_stripes([0, 3, 10, 11]))
    return data


def write_camvid_color(data, image_directory="CamVid/images", label_directory="CamVid/labels"):
    for n, name in enumerate(name for names in CAMVID_SPLITS.values() for name in names):
        write_random_image(data / image_directory / f"{name}.png", n)
        save_image(
            data / label_directory / f"{name}_L.png",
            create_stripes([SKY, ROAD, LANE, BICYCLIST, TRUCK, UNLABELED]),
        )
    return data


def write_pascal_context(data, exported=False, zoom=1):
    """Write images of several sizes. The `Segmentation` lists are a different split, and must not be used."""
    from scipy.io import savemat  # imported lazily, so that `make gpu-check` needs no SciPy

    voc_root = data / "pascal-context/VOCdevkit/VOC2010"
    splits = {"train": ["2008_000008", "2008_000015", "2008_000019"], "val": ["2008_000002", "2008_000003"]}
    for split, names in splits.items():
        for kind, listed in (("Main", names), ("Segmentation", names[:1])):
            (voc_root / "ImageSets" / kind).mkdir(parents=True, exist_ok=True)
            (voc_root / "ImageSets" / kind / f"{split}.txt").write_text("\n".join(listed) + "\n")
        for n, name in enumerate(names):
            size = (zoom * (33 + 7 * n), zoom * (47 - 5 * n))
            write_random_image(voc_root / f"JPEGImages/{name}.jpg", n, size)
            if exported:
                save_image(
                    voc_root / f"SegmentationClassContext/{name}.png", create_stripes([0, 1, 59, 37], size)
                )
            else:
                (data / "pascal-context/trainval").mkdir(exist_ok=True)
                ids = create_stripes([1, 2, 458, 284], size).astype(np.uint16)
                savemat(data / f"pascal-context/trainval/{name}.mat", {"LabelMap": ids}, do_compression=True)
    write_random_image(voc_root / "JPEGImages/2010_999999.jpg")  # VOC has images that are in no split
    return data


def write_mmseg_pascal_context(data):
    """Write mmsegmentation's export, which omits the first image of each of VOC's lists."""
    voc_root = write_pascal_context(data, exported=True) / "pascal-context/VOCdevkit/VOC2010"
    (voc_root / "ImageSets/SegmentationContext").mkdir()
    for split in ("train", "val"):
        omitted, *exported = (voc_root / f"ImageSets/Main/{split}.txt").read_text().split()
        (voc_root / f"SegmentationClassContext/{omitted}.png").unlink()
        (voc_root / f"ImageSets/SegmentationContext/{split}.txt").write_text("\n".join(exported) + "\n")
    return data
