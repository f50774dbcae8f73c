"""TCD's two independent encoders and two decoder stages."""

from torch import Tensor, nn

from backbones import Backbone, offered_strides
from lightning_modules.ops.layers import make_conv_norm

from .blocks import DFFM, DPM, MPDM, Cascade, Fusion


class TCDNetwork(nn.Module):
    """Levels 1 and 2 have `low_width` channels, and 3 to 5 `high_width`. Disabled modules are not built."""

    def __init__(
        self,
        num_classes: int,
        backbone: str,
        depth_backbone: str,
        high_width: int,
        low_width: int,
        fusion: Fusion,
        mpdm: bool,
        dpm: bool,
        stages: int,
    ) -> None:
        super().__init__()
        finest_stride = 2 if stages == 2 and 2 in offered_strides(backbone) else 4
        shallow = [finest_stride, 4] if stages == 2 else []
        strides = [*shallow, 8, 16, 32]
        widths = [low_width] * len(shallow) + [high_width] * 3
        self.rgb_encoder = Backbone(backbone, strides)
        self.depth_encoder = Backbone(depth_backbone, strides, in_channels=1) if fusion != "rgb" else None
        channels = self.rgb_encoder.channels, (self.depth_encoder or self.rgb_encoder).channels
        self.dffms = nn.ModuleList(DFFM(*level, fusion) for level in zip(*channels, widths, strict=True))
        self.mpdms = nn.ModuleList(MPDM(high_width) if mpdm else nn.Identity() for _ in range(3))
        self.first_decoder = Cascade(high_width, num_classes)
        if shallow:
            self.embed = make_conv_norm(num_classes, low_width, 1)
            self.dpms = nn.ModuleList(DPM(low_width) for _ in shallow if dpm)
            self.second_decoder = Cascade(low_width, num_classes)

    def forward(self, image: Tensor, depth: Tensor | None) -> dict[str, Tensor]:
        """Return logits `h` at stride 8 and, with two stages, `correction` at level 1. Fp is their sum."""
        rgb = self.rgb_encoder(image)
        depths = self.depth_encoder(depth) if self.depth_encoder else [None] * len(rgb)
        fused = [dffm(r, d) for dffm, r, d in zip(self.dffms, rgb, depths, strict=True)]
        shallow, deep = fused[:-3], fused[-3:]
        h = self.first_decoder(*(mpdm(x) for mpdm, x in zip(self.mpdms, deep, strict=True)))
        if not shallow:
            return {"h": h}
        guidance = self.embed(h)
        if self.dpms:
            shallow = [dpm(x, guidance) for dpm, x in zip(self.dpms, shallow, strict=True)]
        return {"h": h, "correction": self.second_decoder(*shallow, guidance)}
