# Minutes for each pair on a laptop. Recipes for real data were chosen on CamVid's and NYUDv2's `val` and on
# parts of DAVIS 2016's `train`, never on a scored split. Where a dataset has depth its default does not zoom,
# which would falsify a depth target.
defaults:
  scenes: &scenes
    steps: 120
    batch_size: 6
    crop: [96, 128]
    lr: 0.003
    warmup: 0.05
    validations: 4
  camvid: &real
    steps: 1900
    batch_size: 4
    crop: [192, 192]
    base_size: 480
    scoring_size: 480
    scale: [0.8, 1.3]
    colour_jitter: 0.2
    lr: 0.002
    backbone_lr_factor: 0.5
    warmup: 0.05
    validations: 4
    validation_images: 32
  cityscapes: {<<: *real, base_size: 768, scoring_size: 768}
  pascal-context: {<<: *real, base_size: 320, scoring_size: 320}
  nyuv2: &rooms
    <<: *real
    steps: 1100
    crop: [192, 256]
    base_size: [192, 256]
    scoring_size: [192, 256]
    scale: [1, 1]
    colour_jitter: 0
    lr: 0.003
    backbone_lr_factor: 0.1
  sunrgbd: *rooms
  scenes-video: {<<: *scenes, steps: 100, batch_size: 2, lr: 0.01, validations: 2}
  davis2016: &video
    steps: 850
    batch_size: 2
    crop: [192, 256]
    base_size: 427
    scoring_size: 427
    scale: [0.8, 1.2]
    pad_colour: [124, 116, 104]
    lr: 0.003
    backbone_lr_factor: 0.1
    warmup: 0.05
    validations: 2
    validation_images: 2
  davis2017: *video
  youtube-vos: {<<: *video, train: fit, scoring_images: 40}
  own-masks: {<<: *real, shrink_only: true, steps: 1000}
  own-rgbd: &own-rgbd {<<: *rooms, base_size: 256, scoring_size: 256, shrink_only: true}
  own-depth: *own-rgbd
  own-video: {<<: *video, shrink_only: true}

runs:
  - {model: pidnet-s, dataset: scenes}
  - {model: pidnet-m, dataset: scenes, steps: 90}   # so that all the built-in rows end within five minutes
  - {model: pidnet-l, dataset: scenes, steps: 80, lr: 0.0015}
  - &s
    model: pidnet-s
    dataset: cityscapes
    model.backbone: convnext_atto.d2_in1k   # minutes are too few for the paper's trunk to learn from scratch
    model.align_corners: false              # so that small crops and whole frames line up alike
    model.min_kept: 16384                   # the paper's number would be nearly all of so small a batch
  - {<<: *s, model: pidnet-m}
  - {<<: *s, model: pidnet-l}
  - &camvid
    <<: &frozen                             # each picture comes whole and unchanged, so its maps are computed once
      backbone_lr_factor: 0
      flip: false
      scale: [1, 1]
      colour_jitter: 0
      validation_images: 12
    model: pidnet-s
    dataset: camvid
    model.backbone: &dino vit_small_patch14_reg4_dinov2.lvd142m:12
    model.detail_backbone: convnext_atto.d2_in1k
    model.align_corners: false
    model.ohem: false
    model.class_weights: [0.5, 0.6, 2.5, 0.5, 0.8, 0.7, 2, 1.5, 1, 2.2, 2]   # more for the rare classes
    crop: &enlarged [480, 640]              # poles and people are narrower than a patch
    base_size: *enlarged
    scoring_size: *enlarged
    batch_size: 2
    lr: 0.006
    weight_decay: 0.1
    steps: 1700
  - {<<: *camvid, model: pidnet-m, steps: 700}
  - {<<: *camvid, model: pidnet-l, steps: 500}
  - {<<: *s, dataset: pascal-context}
  - {<<: *s, dataset: pascal-context, model: pidnet-m}
  - {<<: *s, dataset: pascal-context, model: pidnet-l}
  - {<<: *s, dataset: nyuv2}
  - {<<: *s, dataset: nyuv2, model: pidnet-m}
  - {<<: *s, dataset: nyuv2, model: pidnet-l}
  - {<<: *s, dataset: sunrgbd}
  - {<<: *s, dataset: sunrgbd, model: pidnet-m}
  - {<<: *s, dataset: sunrgbd, model: pidnet-l}
  - {<<: *s, dataset: own-masks}
  - {<<: *s, dataset: own-masks, model: pidnet-m}
  - {<<: *s, dataset: own-masks, model: pidnet-l}
  - {<<: *s, dataset: own-rgbd}
  - {<<: *s, dataset: own-rgbd, model: pidnet-m}
  - {<<: *s, dataset: own-rgbd, model: pidnet-l}

  - {model: tcd, dataset: scenes, model.backbone: test_resnet@random, model.high_width: 32, model.low_width: 16}
  - &tcd
    <<: &frozen-rooms {<<: *frozen, crop: [256, 320], base_size: [256, 320], scoring_size: [256, 320]}
    model: tcd
    dataset: nyuv2
    model.backbone: vit_base_patch14_reg4_dinov2.lvd142m:12
    model.depth_backbone: convnext_atto.d2_in1k
    model.high_width: 128
    model.low_width: 16
    lr: 0.002
    steps: 1000
  - {<<: *tcd, dataset: sunrgbd, model.backbone: *dino, steps: 800}
  - <<: [&own {crop: [320, 320], base_size: 320, scoring_size: 320, flip: true}, *tcd]
    dataset: own-rgbd
    model.backbone: *dino

  - {model: look-deeper, dataset: scenes, model.backbone: test_resnet@random, model.width: 16}
  - &deeper
    <<: *frozen-rooms
    model: look-deeper
    dataset: nyuv2
    model.backbone: vit_base_patch14_reg4_dinov2.lvd142m:6+9+12
    model.width: 16
    lr: 0.002
    weight_decay: 0.3
    steps: 3000
  - &smaller {<<: *deeper, dataset: sunrgbd, model.backbone: "vit_small_patch14_reg4_dinov2.lvd142m:6+9+12", steps: 1200}
  - {<<: [*own, *smaller], dataset: own-rgbd}
  - {<<: [*own, *smaller], dataset: own-depth, model.semantic: false}

  - model: feelvos
    dataset: scenes-video
    model.backbone: test_resnet@random
    model.frozen_norms: false
    model.width: 32
    model.dimensions: 32
    model.head_width: 16
    model.window: 7
    model.primed: true
  - &feelvos
    model: feelvos
    dataset: davis2016
    model.backbone: convnext_atto.d2_in1k
    model.width: 32
    model.dimensions: 64
    model.head_width: 16
    model.window: 12                        # on frames of half the size
    model.scoring_cells: 1024
    model.primed: true                      # minutes are too few to learn what the distance maps mean
  - {<<: *feelvos, dataset: davis2017}
  - {<<: *feelvos, dataset: youtube-vos}
  - {<<: *feelvos, dataset: own-video}
