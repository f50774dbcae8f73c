# How the published values of a `source` in a suite were obtained, where densebench differs in every run.
# A report shows the note beside the gap. Unlike a caveat, it does not suppress the gap.
the README of XuJiacong/PIDNet: >-
  The authors train in float32 and keep the epoch with the best validation mIoU.
  densebench evaluates the last weights, and trains in mixed precision on a CUDA GPU unless precision is float32.
