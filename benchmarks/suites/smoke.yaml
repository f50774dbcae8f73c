# Does everything run? Seconds for each pair, no download, and scores that mean nothing.
defaults:
  scenes: &smoke
    steps: 4
    batch_size: 2
    crop: [64, 64]
    base_size: 128
    validations: 2
    validation_images: 2
    scoring_images: 8
    scoring_size: 128
  camvid: *smoke
  cityscapes: *smoke
  pascal-context: *smoke
  nyuv2: *smoke
  sunrgbd: *smoke
  scenes-video: &video {<<: *smoke, validation_images: 1, scoring_images: 2}
  davis2016: *video
  davis2017: *video
  youtube-vos: {<<: *video, train: fit}
  own-masks: *smoke
  own-depth: *smoke
  own-rgbd: *smoke
  own-video: *video

runs:
  - &tcd {model: tcd, dataset: scenes, model.backbone: resnet18@random, model.high_width: 32, model.low_width: 16}
  - {<<: *tcd, dataset: nyuv2}
  - {<<: *tcd, dataset: sunrgbd}
  - {<<: *tcd, dataset: own-rgbd}
  - &deeper {model: look-deeper, dataset: scenes, model.backbone: resnet18@random, model.width: 16}
  - {<<: *deeper, dataset: nyuv2}
  - {<<: *deeper, dataset: sunrgbd}
  - {<<: *deeper, dataset: own-rgbd}
  - {<<: *deeper, dataset: own-depth, model.semantic: false}
  - &feelvos
    model: feelvos
    dataset: scenes-video
    model.backbone: resnet18@random
    model.frozen_norms: false
    model.width: 32
    model.head_width: 16
  - {<<: *feelvos, dataset: davis2016}
  - {<<: *feelvos, dataset: davis2017}
  - {<<: *feelvos, dataset: youtube-vos}
  - {<<: *feelvos, dataset: own-video}
