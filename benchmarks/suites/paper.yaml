# The authors' recipes and their published figures. Every run's departures are measured against these rows.
defaults:
  cityscapes: &sgd
    steps: 119548                # 484 epochs of 247 whole batches
    batch_size: 12
    micro_batch: 6               # two GPUs, each with its own batch norm and loss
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
    steps: 4719                  # 121 epochs of 39 batches...
    schedule_fraction: 0.605     # ...of a schedule of 200
    crop: [720, 960]
    base_size: 960
    lr: 0.005
    validations: 10
    data.labels: main
  pascal-context:
    <<: *sgd
    steps: 62400                 # 200 epochs of 312 batches
    batch_size: 16
    micro_batch: 8
    crop: [520, 520]
    base_size: 520
    lr: 0.001
    weight_decay: 0.0001
  nyuv2: &rgbd                   # ours, and untuned. No zoom, which would falsify a depth target
    steps: 29700                 # 300 epochs of 99 batches
    batch_size: 8
    crop: [480, 640]
    base_size: [480, 640]
    colour_jitter: [0.2, 0.2, 0.2, 0]
    pad_colour: [124, 116, 104]  # ImageNet's mean, which is 0 once normalised
    backbone_lr_factor: 0.1
    warmup: 0.05
    validations: 20
  sunrgbd:
    <<: *rgbd
    steps: 66000                 # 100 epochs of 660 batches
    scoring_size: [480, 640]
  davis2017: &video
    steps: 200000
    batch_size: 6
    micro_batch: 3
    crop: [465, 465]
    scale: [1, 1.3]
    pad_colour: [128, 128, 128]  # Xception's mean
    optimizer: sgd
    lr: 0.0021                   # the authors sum three clips' losses and we average them: 0.0007 * 3
    weight_decay: 0.0000133      # 0.00004 / 3
    spare_depthwise: true
    clip_norm: 1.67              # 5 / 3
    validations: 20
    validation_images: 10
  davis2016: *video
  youtube-vos: {<<: *video, score: valid, scoring_size: 854}
  own-rgbd: &own                 # ours, and untuned, as are the next three
    <<: *rgbd
    steps: 20000
    base_size: 640
    scoring_size: 640
    shrink_only: true
  own-depth: *own
  own-masks: {<<: *own, crop: [512, 512], base_size: 1024, scoring_size: 1024, scale: [0.5, 2]}
  own-video: {<<: *video, steps: 20000, base_size: 854, scoring_size: 854, shrink_only: true}

runs:
  # Cityscapes, train -> val
  - &s
    model: pidnet-s
    dataset: cityscapes
    init: PIDNet_S_ImageNet.pth.tar
    model.class_weights: [0.8373, 0.918, 0.866, 1.0345, 1.0166, 0.9969, 0.9754, 1.0489, 0.8786, 1.0023,
                          0.9539, 0.9843, 1.1116, 0.9037, 1.0865, 1.0955, 1.0865, 1.1529, 1.0507]
    score: [{split: val, published: {miou: 78.8}, source: &readme the README of XuJiacong/PIDNet}]
  - &m
    <<: *s
    model: pidnet-m
    init: PIDNet_M_ImageNet.pth.tar
    score: [{split: val, published: {miou: 79.9}, source: *readme}]
  - &l
    <<: *s
    model: pidnet-l
    init: PIDNet_L_ImageNet.pth.tar
    score: [{split: val, published: {miou: 80.9}, source: *readme}]

  # Cityscapes, train+val -> test, which gives a submission for the server
  - <<: *s
    name: pidnet-s_cityscapes_trainval
    train: train+val
    steps: &trainval 139876      # 484 epochs of 289 batches
    score: [{split: test, published: {miou: 78.6}, source: *readme}]
  - <<: *m
    name: pidnet-m_cityscapes_trainval
    train: train+val
    steps: *trainval
    score: [{split: test, published: {miou: 79.8}, source: *readme}]
  - <<: *l
    name: pidnet-l_cityscapes_trainval
    train: train+val
    steps: *trainval
    score: [{split: test, published: {miou: 80.6}, source: *readme}]

  # CamVid, from the authors' Cityscapes train+val weights
  - model: pidnet-s
    dataset: camvid
    init: PIDNet_S_Cityscapes_test.pt
    score: [{split: test, published: {miou: 80.1}, source: *readme}]
  - model: pidnet-m
    dataset: camvid
    init: PIDNet_M_Cityscapes_test.pt
    score: [{split: test, published: {miou: 82.0}, source: *readme}]
  - model: pidnet-l
    dataset: camvid
    init: PIDNet_L_Cityscapes_test.pt

  # PASCAL Context, for which the authors released no code
  - model: pidnet-s
    dataset: pascal-context
    init: PIDNet_S_ImageNet.pth.tar
    score: [val, {split: val, multi_scale: true}, &sliding {split: val, multi_scale: true, window: true}]
  - &m59
    model: pidnet-m
    dataset: pascal-context
    init: PIDNet_M_ImageNet.pth.tar
    score:
      - val
      - &m-score
        split: val
        multi_scale: true
        published: {miou: 51.0}
        source: the CVPR 2023 paper
        standing: unconfirmed
        caveats:
          - &unconfirmed the recipe, the scales and the figure are not confirmed against the paper
          - the paper's M has 34.4M parameters and the released M 28.5M
      - *sliding
  - <<: *m59
    name: pidnet-m_pascal-context_60
    data.classes: 60
    score: [val, {<<: *m-score, published: {miou: 46.0}}, *sliding]
  - &l59
    model: pidnet-l
    dataset: pascal-context
    init: PIDNet_L_ImageNet.pth.tar
    score: [val, &l-score {<<: *m-score, published: {miou: 51.9}, caveats: [*unconfirmed]}, *sliding]
  - <<: *l59
    name: pidnet-l_pascal-context_60
    data.classes: 60
    score: [val, {<<: *l-score, published: {miou: 46.6}}, *sliding]

  # TCD, whose equations and code were not available
  - &tcd
    model: tcd
    dataset: nyuv2
    model.backbone: resnet101
    scale: [0.75, 1.5]
    score:
      - &tcd-score
        split: test
        published: {miou: 53.1, pixel_acc: 77.8}
        source: the survey Yangzhangcst/RGBD-semantic-segmentation
        standing: second-hand
        caveats:
          - &interpretation this is an interpretation of the paper, with our own formulas and recipe
          - whether the paper scores at several scales, or from HHA, is unknown
      - &multi-scale {split: test, multi_scale: true}
  - <<: *tcd
    dataset: sunrgbd
    score: [{<<: *tcd-score, published: {miou: 49.5, pixel_acc: 83.1}}, *multi-scale]

  # Look Deeper, likewise
  - &deeper
    model: look-deeper
    dataset: nyuv2
    steps: 13200                 # 200 epochs of 66 batches
    batch_size: 12
    crop: [240, 320]
    base_size: [240, 320]
    scoring_size: [240, 320]
    score:
      - split: test
        published: {rmse: 0.329, abs_rel: 0.098, log10: 0.040, delta1: 0.917}
        source: the ECCV 2018 paper, as recalled
        standing: unconfirmed
        caveats:
          - *interpretation
          - the published figure's protocol is unknown, so it is no target
  - <<: *deeper
    dataset: sunrgbd
    steps: 22000                 # 50 epochs of 440 batches
    score: [{split: test, caveats: [*interpretation]}]

  # FEELVOS
  - &feelvos
    model: feelvos
    dataset: davis2017
    mix: youtube-vos
    model.backbone: xception65.tf_in1k
    score:
      - &feelvos-score
        split: val
        published: {jf: 71.5, j: 69.1, f: 74.0}
        source: the tables of davisvideochallenge.github.io
        caveats:
          - &coco the authors start from a DeepLabv3+ that was also trained on COCO, and we from ImageNet alone
          - &async the authors train asynchronously on 16 GPUs, and score at output stride 8
      - {<<: *feelvos-score, split: test-dev, published: {jf: 57.8, j: 55.2, f: 60.4}}
      - {<<: *feelvos-score, dataset: davis2016, published: {jf: 81.7, j: 81.1, f: 82.2}}
  - <<: *feelvos
    name: feelvos_davis2017_alone
    mix: null
    score:
      - &alone {<<: *feelvos-score, published: {jf: 69.1}, source: the CVPR 2019 paper}
      - {<<: *alone, split: test-dev, published: {jf: 54.4}, standing: unconfirmed}
  - <<: *feelvos
    dataset: davis2016
    mix: null
    score: [{split: val, caveats: [the authors train on DAVIS 2017 and YouTube-VOS, *coco, *async]}]
  - <<: *feelvos
    dataset: youtube-vos
    mix: null
    score: [{split: valid, caveats: [the paper reports no figure on YouTube-VOS]}]

  # A user's own data, where the models' defaults would not do
  - {model: look-deeper, dataset: own-depth, model.semantic: false}
