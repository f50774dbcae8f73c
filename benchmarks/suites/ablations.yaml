# Each paper's ablation tables, as variants of its full model. The full models on Cityscapes, NYUDv2 and
# DAVIS 2017 are the runs of `paper`. The other datasets get the same variants, for those who lack these.
other_pairs: false
defaults:
  cityscapes: &sgd
    steps: 119548
    batch_size: 12
    micro_batch: 6
    crop: [1024, 1024]
    base_size: 2048
    scale: [0.5, 2.1]
    optimizer: sgd
    lr: 0.01
    weight_decay: 0.0005
    validations: 40
  camvid:
    <<: *sgd
    train: train+val
    steps: 4719
    schedule_fraction: 0.605
    crop: [720, 960]
    base_size: 960
    lr: 0.005
    validations: 10
  nyuv2:
    steps: 29700
    batch_size: 8
    crop: [480, 640]
    base_size: [480, 640]
    colour_jitter: [0.2, 0.2, 0.2, 0]
    pad_colour: [124, 116, 104]
    backbone_lr_factor: 0.1
    warmup: 0.05
    validations: 20
  davis2017: &video
    steps: 200000
    batch_size: 6
    micro_batch: 3
    crop: [465, 465]
    scale: [1, 1.3]
    pad_colour: [128, 128, 128]
    optimizer: sgd
    lr: 0.0021
    weight_decay: 0.0000133
    spare_depthwise: true
    clip_norm: 1.67
    validations: 20
    validation_images: 10
  davis2016: *video
  scenes: &scenes
    steps: 120
    batch_size: 6
    crop: [96, 128]
    lr: 0.003
    warmup: 0.05
    validations: 4
  scenes-video: {<<: *scenes, steps: 100, batch_size: 2, lr: 0.01, validations: 2}

runs:
  # PIDNet. Its losses are added one by one; then the lateral links and the fusion; then the pyramid.
  - model: pidnet-l
    dataset: cityscapes
    init: PIDNet_L_ImageNet.pth.tar
    model.class_weights: &weights [0.8373, 0.918, 0.866, 1.0345, 1.0166, 0.9969, 0.9754, 1.0489, 0.8786, 1.0023,
                                   0.9539, 0.9843, 1.1116, 0.9037, 1.0865, 1.0955, 1.0865, 1.1529, 1.0507]
    score: [{split: val, published: {miou: 80.9}, source: &readme the README of XuJiacong/PIDNet}]
    variants:
      l2:
        <<: &l2 {model.aux_loss: false, model.boundary_loss: false, model.ohem: false}
        score: [&recalled {split: val, published: {miou: 78.6}, source: the CVPR 2023 paper, standing: unconfirmed}]
      l2-l0:
        <<: &l2-l0 {model.boundary_loss: false, model.ohem: false}
        score: [{<<: *recalled, published: {miou: 78.8}}]
      l2-l0-l1:
        <<: &l2-l0-l1 {model.boundary_aware_loss: false, model.ohem: false}
        score: [{<<: *recalled, published: {miou: 79.9}}]
      l2-l0-l1-l3:
        <<: &no-ohem {model.ohem: false}
        score: [{<<: *recalled, published: {miou: 80.5}}]
      none-add:
        <<: &none-add {model.lateral: none, model.fusion: add}
        score: [{<<: *recalled, published: {miou: 80.0}}]
      add-add:
        <<: &add-add {model.lateral: add, model.fusion: add}
        score: [{<<: *recalled, published: {miou: 80.7}}]
      pag-add:
        <<: &pag-add {model.fusion: add}
        score: [{<<: *recalled, published: {miou: 80.5}}]
      add-bag:
        <<: &add-bag {model.lateral: add}
        score: [{<<: *recalled, published: {miou: 80.5}}]
  - model: pidnet-s
    dataset: cityscapes
    init: PIDNet_S_ImageNet.pth.tar
    model.class_weights: *weights
    score: [{split: val, published: {miou: 78.8}, source: *readme}]
    variants:
      dappm:
        <<: &dappm {model.pyramid: dappm}
        score: [{<<: *recalled, published: {miou: 78.8}}]
  - model: pidnet-s
    dataset: camvid
    init: PIDNet_S_ImageNet.pth.tar   # the authors' Cityscapes weights fit the full model alone
    variants: &pidnet
      l2: *l2
      l2-l0: *l2-l0
      l2-l0-l1: *l2-l0-l1
      l2-l0-l1-l3: *no-ohem
      none-add: *none-add
      add-add: *add-add
      pag-add: *pag-add
      add-bag: *add-bag
      dappm: *dappm
  - {model: pidnet-s, dataset: scenes, variants: *pidnet}

  # TCD and Look Deeper. Their papers' tables were not available, so each part is taken away in turn.
  - model: tcd
    dataset: nyuv2
    model.backbone: resnet101
    scale: [0.75, 1.5]
    score:
      - split: test
        published: {miou: 53.1, pixel_acc: 77.8}
        source: the survey Yangzhangcst/RGBD-semantic-segmentation
        standing: second-hand
    variants: &tcd
      sum: {model.fusion: sum}
      no-depth: {model.fusion: rgb}
      no-mpdm: {model.mpdm: false}
      no-dpm: {model.dpm: false}
      one-stage: {model.stages: 1}
      no-aux: {model.aux_weight: 0}
  - model: tcd
    dataset: scenes
    model.backbone: test_resnet@random
    model.high_width: 32
    model.low_width: 16
    variants: *tcd

  - model: look-deeper
    dataset: nyuv2
    steps: 13200
    batch_size: 12
    crop: [240, 320]
    base_size: [240, 320]
    scoring_size: [240, 320]
    score:
      - split: test
        published: {rmse: 0.329, abs_rel: 0.098, log10: 0.040, delta1: 0.917}
        source: the ECCV 2018 paper, as recalled
        standing: unconfirmed
    variants: &deeper
      uniform: {model.depth_weight: uniform}
      no-lambda: {model.depth_weight: alpha}
      l2: {model.distance: l2}
      depth-gradient: {model.gradient_loss: depth}
      no-gradient: {model.gradient_loss: none}
      no-focal: {model.focal_gamma: 0}
      no-lsu: {model.lsu: false}
      no-suc: {model.suc: false}
      no-semantic: {model.semantic: false}
  - {model: look-deeper, dataset: scenes, model.backbone: test_resnet@random, model.width: 16, variants: *deeper}

  # FEELVOS, trained on DAVIS alone
  - name: feelvos_davis2017_alone
    model: feelvos
    dataset: davis2017
    model.backbone: xception65.tf_in1k
    score: [&paper {split: val, published: {jf: 69.1}, source: the CVPR 2019 paper}]
    variants:
      previous-global:
        <<: &global {model.previous_matching: global}
        score: [&unconfirmed {<<: *paper, published: {jf: 64.2}, standing: unconfirmed}]
      no-previous-mask:
        <<: &no-mask {model.previous_mask: false}
        score: [{<<: *unconfirmed, published: {jf: 63.3}}]
      no-first-matching:
        <<: &no-first {model.first_matching: false}
        score: [{<<: *unconfirmed, published: {jf: 56.1}}]
      no-previous-matching:
        <<: &no-local {model.previous_matching: none}
        score: [{<<: *unconfirmed, published: {jf: 54.9}}]
      no-previous-frame:
        <<: &neither {model.previous_matching: none, model.previous_mask: false}
        score: [{<<: *unconfirmed, published: {jf: 52.6}}]
  - model: feelvos
    dataset: davis2016
    model.backbone: xception65.tf_in1k
    variants: &feelvos
      previous-global: *global
      no-previous-mask: *no-mask
      no-first-matching: *no-first
      no-previous-matching: *no-local
      no-previous-frame: *neither
  - model: feelvos
    dataset: scenes-video
    model.backbone: test_resnet@random
    model.frozen_norms: false
    model.width: 32
    model.dimensions: 32
    model.head_width: 16
    model.window: 7
    model.primed: true
    variants: *feelvos
