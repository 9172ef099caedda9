"""`deeplab-resnet`: a dilated ResNet with the head of DeepLab v3+."""

from segaware.nets.backbones.resnet import add_resnet
from segaware.nets.blocks import BuildContext, add_class_loss
from segaware.nets.embeddings import add_embedding
from segaware.nets.heads.deeplab_v3_plus import DeepLabV3PlusHead

# At the default learning rate, each branch then learns as fast as in the model `embedding`.
_EMBEDDING_LR_MULTS = {"fast": 60, "vgg": 8}
_EMBEDDING_LOSS_WEIGHT = 0.2


def build_deeplab_resnet(context: BuildContext) -> None:
    spec, options = context.spec, context.options
    low_level, *_, high_level = add_resnet(
        spec,
        options.backbone or "resnet18",
        options.output_stride or 16,
        frozen_statistics=options.batch_statistics != "live",
    )
    add_embedding(context, _EMBEDDING_LR_MULTS, _EMBEDDING_LOSS_WEIGHT)
    head = DeepLabV3PlusHead(spec, seg_aware=bool(options.seg_aware))
    head.add_scores(low_level, high_level, context.class_count)
    add_class_loss(context)
