# Each paper's central claim, as its full model beside a variant without that part. Run it with --seeds 0,1,2.
# A run takes a minute or two on a laptop. The recipes are cut down from `quick`'s, and are not tuned.
other_pairs: false
defaults:
  camvid:
    <<: &short {warmup: 0.05, validations: 0}
    steps: 350
    batch_size: 4
    crop: [192, 192]
    base_size: 480
    scoring_size: 480
    scale: [0.8, 1.3]
    colour_jitter: 0.2
    lr: 0.002
    backbone_lr_factor: 0.5
  nyuv2:
    <<: *short
    batch_size: 4
    crop: &small [160, 224]
    base_size: *small
    scoring_size: *small
    flip: false
    lr: 0.003
    backbone_lr_factor: 0
  davis2016:
    <<: *short
    steps: 200
    batch_size: 2
    crop: [128, 192]
    base_size: 288
    scoring_size: 288
    scale: [0.8, 1.2]
    pad_colour: [124, 116, 104]
    lr: 0.003
    backbone_lr_factor: 0.1

runs:
  - model: pidnet-s                         # the boundary losses, l1 and l3, raise mIoU
    dataset: camvid
    model.backbone: &atto convnext_atto.d2_in1k
    model.align_corners: false
    model.min_kept: 16384
    model.class_weights: [0.7, 0.7, 1.8, 0.7, 1, 0.8, 1.6, 1.6, 1, 1.8, 1.8]
    variants:
      no-boundary: {model.boundary_loss: false}

  - model: tcd                              # depth and the second stage each raise mIoU
    dataset: nyuv2
    steps: 400
    model.backbone: *atto
    model.high_width: 64
    model.low_width: 16
    variants:
      no-depth: {model.fusion: rgb}
      one-stage: {model.stages: 1}

  - model: look-deeper                      # attention lowers the error beyond 6 m
    dataset: nyuv2
    steps: 600
    model.backbone: vit_small_patch14_reg4_dinov2.lvd142m:6+9+12
    model.width: 16
    variants:
      uniform: {model.depth_weight: uniform}
      resnet50: {model.backbone: resnet50.a1_in1k}   # no claim of the paper's: its own kind of backbone

  - model: feelvos                          # local matching raises J&F
    dataset: davis2016
    model.backbone: *atto
    model.width: 32
    model.dimensions: 64
    model.head_width: 16
    model.window: 8
    model.scoring_cells: 1024
    model.primed: true
    variants:
      no-previous-matching: {model.previous_matching: none}
