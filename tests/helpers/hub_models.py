"""Each of transformers' segmentation architectures, tiny and with random weights."""

import torch
import transformers as hf

from tests.helpers.tiny import NAMES

VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16, "image_size": 64}
STAGES = {"depths": [1] * 4, "out_features": ["stage1", "stage2", "stage3", "stage4"]}
BEIT = VIT | {"out_indices": [1, 2, 3, 4], "auxiliary_channels": 8, "use_relative_position_bias": True}
EOMT = VIT | {"num_queries": 6, "num_blocks": 1, "num_hidden_layers": 2}
DEFORMABLE = {"hidden_dim": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 2, "num_attention_heads": 2}
DEFORMABLE |= {"encoder_feedforward_dim": 16, "dim_feedforward": 16}


def _swin():
    return hf.SwinConfig(embed_dim=8, num_heads=[1, 1, 2, 2], window_size=7, **STAGES | {"depths": [1, 2, 1, 1]})


def _upernet(backbone):
    return {"backbone_config": backbone, "hidden_size": 8, "auxiliary_channels": 8, "auxiliary_in_channels": 32}


def _maskformer():
    decoder = hf.DetrConfig(
        d_model=32, decoder_layers=1, decoder_ffn_dim=16, decoder_attention_heads=2, num_queries=6,
        backbone_config=hf.ResNetConfig(), backbone=None, use_timm_backbone=False, use_pretrained_backbone=False,
    )  # fmt: skip
    backbone = hf.MaskFormerSwinConfig(embed_dim=8, num_heads=[1, 1, 2, 2], window_size=2, **STAGES)
    return {"backbone_config": backbone, "decoder_config": decoder, "fpn_feature_size": 32, "mask_feature_size": 32}


def _tips():
    backbone = hf.Tipsv2VisionConfig(**VIT | {"image_size": 56, "out_indices": [1, 2, 3, 4]})
    backbone.reshape_hidden_states = False
    return {"backbone_config": backbone, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}


def _sapiens():
    head = {"upsample_out_channels": [8, 8], "upsample_kernel_sizes": [4, 4], "conv_out_channels": [8]}
    return VIT | {"head_config": head | {"conv_kernel_sizes": [1]}}


# The class, its image processor, and its settings.
ARCHITECTURES = {
    "segformer": ("SegformerForSemanticSegmentation", "Segformer", lambda: {
        "depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32], "decoder_hidden_size": 16}),
    "upernet-convnext": ("UperNetForSemanticSegmentation", "Segformer", lambda: _upernet(
        hf.ConvNextConfig(hidden_sizes=[8, 16, 32, 32], **STAGES))),
    "upernet-swin": ("UperNetForSemanticSegmentation", "Segformer", lambda: _upernet(_swin())),
    "mobilenet_v2": ("MobileNetV2ForSemanticSegmentation", "MobileNetV2", lambda: {
        "depth_multiplier": 0.1, "output_stride": 8}),
    "mobilevit": ("MobileViTForSemanticSegmentation", "MobileViT", lambda: {
        "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "aspp_out_channels": 8, "output_stride": 16}),
    "mobilevitv2": ("MobileViTV2ForSemanticSegmentation", "MobileViT", lambda: {
        "width_multiplier": 0.1, "n_attn_blocks": [1] * 3, "aspp_out_channels": 8, "output_stride": 16}),
    "beit": ("BeitForSemanticSegmentation", "Beit", lambda: BEIT),
    "data2vec-vision": ("Data2VecVisionForSemanticSegmentation", "Beit", lambda: BEIT),
    "dpt": ("DPTForSemanticSegmentation", "DPT", lambda: VIT | {
        "backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}),
    "sapiens2": ("Sapiens2ForSemanticSegmentation", None, _sapiens),
    "tipsv2_dpt": ("Tipsv2DptForSemanticSegmentation", None, _tips),
    "maskformer": ("MaskFormerForInstanceSegmentation", "MaskFormer", _maskformer),
    "mask2former": ("Mask2FormerForUniversalSegmentation", "Mask2Former", lambda: DEFORMABLE | {
        "backbone_config": _swin(), "feature_size": 32, "mask_feature_size": 32}),
    "oneformer": ("OneFormerForUniversalSegmentation", "Mask2Former", lambda: DEFORMABLE | {
        "backbone_config": _swin(), "conv_dim": 32, "mask_dim": 32, "query_dec_layers": 1}),
    "eomt": ("EomtForUniversalSegmentation", "Mask2Former", lambda: EOMT),
    "eomt_dinov3": ("EomtDinov3ForUniversalSegmentation", "Mask2Former", lambda: EOMT),
}  # fmt: skip


def hub_model(name, folder):
    """Writes a folder, and returns its network. Weights are large enough for its labels to depend on the picture."""
    kind = getattr(hf, ARCHITECTURES[name][0])
    torch.manual_seed(0)
    network = kind(kind.config_class(id2label=dict(enumerate(NAMES)), **ARCHITECTURES[name][2]())).eval()
    with torch.no_grad():
        for weights in (each for each in network.parameters() if each.ndim > 1):
            weights.normal_(0, 1.2 * weights[0].numel() ** -0.5)
        for norm in (each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            norm.weight.fill_(1)
    network.save_pretrained(folder)
    return network
